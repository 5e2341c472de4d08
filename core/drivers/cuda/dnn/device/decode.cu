// Attention for a few queries, which reads each key and value once for a tile of them.
//
// It follows the definitions of `Element`, `MaskElement`, `kFeatures`, `kChannels`, `kTileRows` and `kLanes`. A team of
// kLanes threads shares a key. Each team keeps an online softmax over its own keys, and those are merged at the end.

constexpr int kTeams = kDecodeThreads / kLanes;
constexpr int kKeysAtOnce = 4;  // Of a team, so that several loads are in flight.
constexpr int kPartialSize = kPartialHeader + kChannels;

struct alignas(16) Chunk {
  unsigned words[kDecodeWidth * sizeof(Element) / 4];
};

template <class Half>
__device__ inline float Unpack(const Chunk& chunk, int i, Half) {
  return ToFloat(Half{(unsigned short)(chunk.words[i / 2] >> i % 2 * 16)});
}
__device__ inline float Unpack(const Chunk& chunk, int i, float) { return __uint_as_float(chunk.words[i]); }

// What to subtract from scores before exp, given the greatest of them.
__device__ inline float ShiftFor(float peak) { return peak == MinusInfinity() ? 0.0f : peak; }

struct Merged {
  float peak;
  float total;
  float sum;
};

__device__ inline Merged Merge(const float* partials, int count, int channel) {
  Merged merged = {MinusInfinity(), 0.0f, 0.0f};
  for (int i = 0; i < count; ++i) {
    merged.peak = fmaxf(merged.peak, partials[i * kPartialSize]);
  }
  for (int i = 0; i < count; ++i) {
    const float* partial = partials + i * kPartialSize;
    const float weight = expf(partial[0] - ShiftFor(merged.peak));
    merged.total = fmaf(weight, partial[1], merged.total);
    merged.sum = fmaf(weight, partial[kPartialHeader + channel], merged.sum);
  }
  return merged;
}

__device__ inline void Finish(const DecodeArguments& a, int batch, int head, int query, int channel, Merged merged) {
  Store(At<Element>(a.out, batch, head, query, channel), merged.total == 0.0f ? 0.0f : merged.sum / merged.total);
  if (channel == 0) {
    At<float>(a.logsumexp, batch, head, query, 0) = merged.peak + logf(merged.total);
  }
}

// One query, as one thread of a team has it.
struct Row {
  __device__ float Score(const Chunk& key) const {
    float score = 0.0f;
#pragma unroll
    for (int i = 0; i < kDecodeWidth; ++i) {
      score = fmaf(features[i], Unpack(key, i, Element{}), score);
    }
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      score += __shfl_xor_sync(0xFFFFFFFFu, score, distance);
    }
    return score;
  }

  __device__ void Add(const float (&scores)[kKeysAtOnce], const Chunk (&values)[kKeysAtOnce]) {
    const float old_peak = peak;
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      peak = fmaxf(peak, scores[k]);
    }
    const float shift = ShiftFor(peak);
    const float correction = expf(old_peak - shift);
    total *= correction;
#pragma unroll
    for (int i = 0; i < kDecodeWidth; ++i) {
      sums[i] *= correction;
    }
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const float weight = expf(scores[k] - shift);
      total += weight;
#pragma unroll
      for (int i = 0; i < kDecodeWidth; ++i) {
        sums[i] = fmaf(weight, Unpack(values[k], i, Element{}), sums[i]);
      }
    }
  }

  float features[kDecodeWidth];
  float sums[kDecodeWidth];
  float peak;
  float total;
  const MaskElement* mask;
  int seen;  // It sees the keys before this one.
};

extern "C" __global__ __launch_bounds__(kDecodeThreads) void npukit_attention_decode(DecodeArguments a) {
  __shared__ float partials[kTileRows][kTeams * kPartialSize];

  const int column = threadIdx.x % kLanes * kDecodeWidth;
  const int team = threadIdx.x / kLanes;
  const int key_head = blockIdx.x / a.tiles % a.key_heads;
  const int batch = blockIdx.x / a.tiles / a.key_heads;
  const int begin = blockIdx.y * a.keys_of_part;
  const int end = min(begin + a.keys_of_part, a.keys);
  // The rows of a batch are the queries of all its heads.
  const int rows_of_key_head = a.heads / a.key_heads * a.queries;
  const int tile_start = blockIdx.x % a.tiles * kTileRows;
  const int first_row = key_head * rows_of_key_head + tile_start;
  const int row_count = min(kTileRows, rows_of_key_head - tile_start);

  Row rows[kTileRows] = {};
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) {
    // A short tile repeats its last row.
    const int row = first_row + min(r, row_count - 1);
    const int head = row / a.queries;
    const int query = row % a.queries;
#pragma unroll
    for (int i = 0; i < kDecodeWidth; ++i) {
      if (column < kFeatures) {
        rows[r].features[i] = ToFloat(At<const Element>(a.query, batch, head, query, column + i));
      }
    }
    rows[r].peak = MinusInfinity();
    rows[r].mask = a.mask.first ? &At<const MaskElement>(a.mask, batch, head, query, 0) : nullptr;
    rows[r].seen = a.causal ? min(query + 1, end) : end;
  }

  for (int first = begin; first < end; first += kTeams * kKeysAtOnce) {
    Chunk keys[kKeysAtOnce] = {};
    Chunk values[kKeysAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const int key = first + k * kTeams + team;
      if (key < end && column < kFeatures) {
        keys[k] = *reinterpret_cast<const Chunk*>(&At<const Element>(a.key, batch, key_head, key, 0) + column);
      }
      if (key < end && column < kChannels) {
        values[k] = *reinterpret_cast<const Chunk*>(&At<const Element>(a.value, batch, key_head, key, 0) + column);
      }
    }
#pragma unroll
    for (int r = 0; r < kTileRows; ++r) {
      float scores[kKeysAtOnce];
#pragma unroll
      for (int k = 0; k < kKeysAtOnce; ++k) {
        const int key = first + k * kTeams + team;
        const bool is_seen = key < rows[r].seen;
        const float bias = is_seen && rows[r].mask ? ToFloat(rows[r].mask[key * a.mask.strides[3]]) : 0.0f;
        const float score = fmaf(rows[r].Score(keys[k]), a.scale, bias);
        scores[k] = is_seen ? score : MinusInfinity();
      }
      rows[r].Add(scores, values);
    }
  }

#pragma unroll
  for (int r = 0; r < kTileRows; ++r) {
    float* partial = partials[r] + team * kPartialSize;
    if (column == 0) {
      partial[0] = rows[r].peak;
      partial[1] = rows[r].total;
    }
#pragma unroll
    for (int i = 0; i < kDecodeWidth; ++i) {
      if (column < kChannels) {
        partial[kPartialHeader + column + i] = rows[r].sums[i];
      }
    }
  }
  __syncthreads();

  for (int i = threadIdx.x; i < row_count * kChannels; i += kDecodeThreads) {
    const int row = first_row + i / kChannels;
    const int channel = i % kChannels;
    const Merged merged = Merge(partials[i / kChannels], kTeams, channel);
    if (a.parts == 1) {
      Finish(a, batch, row / a.queries, row % a.queries, channel, merged);
      continue;
    }
    float* partial =
        a.partials + (((long long)batch * a.heads * a.queries + row) * a.parts + blockIdx.y) * kPartialSize;
    partial[kPartialHeader + channel] = merged.sum;
    if (channel == 0) {
      partial[0] = merged.peak;
      partial[1] = merged.total;
    }
  }
}

// A block merges the parts of one query, with a thread for each channel.
extern "C" __global__ __launch_bounds__(kChannels) void npukit_attention_merge(DecodeArguments a) {
  const int row = blockIdx.x;
  const Merged merged = Merge(a.partials + (long long)row * a.parts * kPartialSize, a.parts, threadIdx.x);
  Finish(a, row / a.queries / a.heads, row / a.queries % a.heads, row % a.queries, threadIdx.x, merged);
}
