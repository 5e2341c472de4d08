// One pass of a radix sort from the lowest digit up, as three kernels, so that no block waits for another.

constexpr unsigned kAllLanes = 0xFFFFFFFF;
constexpr int kWarps = kRadixThreads / kWarpSize;
constexpr int kEach = kRadixTile / kRadixThreads;
constexpr int kResidentBlocks = sizeof(Bits) == 8 ? 2 : 3;  // Of the scatter. With more, its registers would spill.

struct Span {
  long long row;
  unsigned number;
  unsigned begin;
  unsigned end;
};

__device__ inline Span SpanOfBlock(const RadixArguments& task) {
  const unsigned number = blockIdx.x % task.spans;
  const unsigned begin = number * task.span_length;
  const unsigned rest = task.length - begin;
  return {blockIdx.x / task.spans, number, begin, begin + (rest < task.span_length ? rest : task.span_length)};
}

__device__ inline unsigned DigitOf(const RadixArguments& task, Bits element) {
  return unsigned(KeyOf(element, task.order) >> task.shift) & (kDigits - 1);
}

// The counts after a row's last span are its totals.
__device__ inline unsigned& CountAt(const RadixArguments& task, long long row, unsigned span, unsigned digit) {
  return task.counts[(row * (task.spans + 1) + span) * kDigits + digit];
}

extern "C" __global__ void __launch_bounds__(kRadixThreads) sort_count_digits(const RadixArguments task) {
  __shared__ unsigned counts[kDigits];
  const Span span = SpanOfBlock(task);
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (unsigned first = span.begin + threadIdx.x; first < span.end; first += kRadixTile) {
    Bits elements[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const unsigned column = first + i * kRadixThreads;
      elements[i] = column < span.end ? At<Bits>(task.from_values, span.row, column) : Bits(0);
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (first + i * kRadixThreads < span.end) {
        atomicAdd(&counts[DigitOf(task, elements[i])], 1u);
      }
    }
  }
  __syncthreads();
  CountAt(task, span.row, span.number, threadIdx.x) = counts[threadIdx.x];
}

// Turns each count into the sum of those of its digit in earlier spans. A lane has a digit, and a warp has some spans.
extern "C" __global__ void __launch_bounds__(kMostScanWarps* kWarpSize) sort_scan_counts(const RadixArguments task) {
  constexpr int kBlocksPerRow = kDigits / kWarpSize;
  __shared__ unsigned sums[kMostScanWarps][kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  const unsigned warps = blockDim.x / kWarpSize;
  const long long row = blockIdx.x / kBlocksPerRow;
  const unsigned digit = blockIdx.x % kBlocksPerRow * kWarpSize + lane;
  const unsigned begin = task.spans * warp / warps;
  const int spans = task.spans * (warp + 1) / warps - begin;
  unsigned* counts = &CountAt(task, row, begin, digit);

  unsigned sum = 0;
#pragma unroll 8
  for (int span = 0; span < spans; ++span) {
    sum += counts[span * kDigits];
  }
  sums[warp][lane] = sum;
  __syncthreads();

  unsigned before = 0;
  for (unsigned earlier = 0; earlier < warp; ++earlier) {
    before += sums[earlier][lane];
  }
#pragma unroll 8
  for (int span = 0; span < spans; ++span) {
    const unsigned own = counts[span * kDigits];
    counts[span * kDigits] = before;
    before += own;
  }
  if (warp == warps - 1) {
    CountAt(task, row, task.spans, digit) = before;
  }
}

// The sum of the values of the block's earlier threads. A barrier must come between two calls.
__device__ inline unsigned SumOfEarlierThreads(unsigned value, unsigned* warp_sums) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  unsigned sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < kWarpSize; distance *= 2) {
    const unsigned other = __shfl_up_sync(kAllLanes, sum, distance);
    sum += lane >= distance ? other : 0;
  }
  if (lane == kWarpSize - 1) {
    warp_sums[warp] = sum;
  }
  __syncthreads();
  for (unsigned earlier = 0; earlier < warp; ++earlier) {
    sum += warp_sums[earlier];
  }
  return sum - value;
}

// How many elements with this digit the warp has met before this lane's. It adds the lanes' digits to `counts`.
__device__ inline unsigned RankInWarp(unsigned digit, unsigned* counts) {
  // __match_any_sync takes a step for each distinct value, and so is slower than these votes.
  unsigned peers = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool is_set = digit >> bit & 1;
    const unsigned votes = __ballot_sync(kAllLanes, is_set);
    peers &= is_set ? votes : ~votes;
  }
  const unsigned earlier_peers = __popc(peers & ((1u << threadIdx.x % kWarpSize) - 1));
  const unsigned before = counts[digit];
  __syncwarp();
  if (earlier_peers == 0) {
    counts[digit] = before + __popc(peers);
  }
  __syncwarp();
  return before + earlier_peers;
}

// A tile in the order of its digits, so that neighbouring threads write neighbouring places.
struct SortedTile {
  Bits elements[kRadixTile];
  unsigned indices[kRadixTile];
  unsigned to_row[kDigits];  // What to add to a place in the tile, for the place in the row.
  unsigned warp_counts[kWarps][kDigits];
  unsigned warp_sums[kWarps];
};

// Sorts the tile that starts at `begin`. Thread d gives where digit d goes on in the row, and gets how many it has.
__device__ inline unsigned SortTile(const RadixArguments& task, const Span& span, unsigned begin, unsigned next_place,
                                    SortedTile& tile) {
  // A warp has one stretch of the tile, and takes it in order, which keeps the pass stable.
  const unsigned warp = threadIdx.x / kWarpSize;
  const unsigned first = begin + warp * kWarpSize * kEach + threadIdx.x % kWarpSize;
  Bits elements[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const unsigned column = first + i * kWarpSize;
    elements[i] = column < span.end ? At<Bits>(task.from_values, span.row, column) : Bits(0);
  }
  for (int each = 0; each < kWarps; ++each) {
    tile.warp_counts[each][threadIdx.x] = 0;
  }
  __syncthreads();

  unsigned ranks_and_digits[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    // What lies past the row's end comes last.
    const unsigned digit = first + i * kWarpSize < span.end ? DigitOf(task, elements[i]) : kDigits - 1;
    ranks_and_digits[i] = RankInWarp(digit, tile.warp_counts[warp]) << kDigitBits | digit;
  }
  __syncthreads();

  unsigned count = 0;
  for (int each = 0; each < kWarps; ++each) {
    count += tile.warp_counts[each][threadIdx.x];
  }
  unsigned start = SumOfEarlierThreads(count, tile.warp_sums);
  tile.to_row[threadIdx.x] = next_place - start;
  for (int each = 0; each < kWarps; ++each) {
    const unsigned own = tile.warp_counts[each][threadIdx.x];
    tile.warp_counts[each][threadIdx.x] = start;
    start += own;
  }
  __syncthreads();

  unsigned indices[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const unsigned column = first + i * kWarpSize;
    indices[i] = task.shift > 0 && column < span.end ? At<unsigned>(task.from_indices, span.row, column) : column;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const unsigned place = tile.warp_counts[warp][ranks_and_digits[i] % kDigits] + ranks_and_digits[i] / kDigits;
    tile.elements[place] = elements[i];
    tile.indices[place] = indices[i];
  }
  __syncthreads();
  return count;
}

__device__ inline void WriteTile(const RadixArguments& task, long long row, const SortedTile& tile, unsigned count) {
#pragma unroll 4
  for (unsigned place = threadIdx.x; place < count; place += kRadixThreads) {
    const Bits element = tile.elements[place];
    const unsigned column = place + tile.to_row[DigitOf(task, element)];
    if (column >= task.kept) {
      continue;
    }
    At<Bits>(task.to_values, row, column) = element;
    if (task.shift + kDigitBits == kWidth) {
      At<long long>(task.to_indices, row, column) = tile.indices[place];
    } else {
      At<unsigned>(task.to_indices, row, column) = tile.indices[place];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kRadixThreads, kResidentBlocks) sort_scatter(const RadixArguments task) {
  __shared__ SortedTile tile;
  const Span span = SpanOfBlock(task);
  const unsigned lesser_digits = SumOfEarlierThreads(CountAt(task, span.row, task.spans, threadIdx.x), tile.warp_sums);
  unsigned next_place = lesser_digits + CountAt(task, span.row, span.number, threadIdx.x);
  for (unsigned begin = span.begin; begin < span.end; begin += kRadixTile) {
    next_place += SortTile(task, span, begin, next_place, tile);
    const unsigned rest = span.end - begin;
    WriteTile(task, span.row, tile, rest < kRadixTile ? rest : kRadixTile);
  }
}
