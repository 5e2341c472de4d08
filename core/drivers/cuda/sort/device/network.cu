// Sorts short rows, and selects the first of long ones, by a bitonic network in shared memory.
//
// No two items are equal, which makes the network stable.

template <bool kIsWide>
struct ItemOf {
  __device__ static ItemOf Make(Bits key, unsigned index) { return {(unsigned long long)key << 32 | index}; }
  __device__ unsigned index() const { return unsigned(both); }
  __device__ bool operator<(const ItemOf& other) const { return both < other.both; }

  unsigned long long both;
};

template <>
struct alignas(16) ItemOf<true> {
  __device__ static ItemOf Make(Bits key, unsigned index) { return {key, index}; }
  __device__ unsigned index() const { return unsigned(column); }
  __device__ bool operator<(const ItemOf& other) const {
    return (key < other.key) | ((key == other.key) & (index() < other.index()));
  }

  unsigned long long key;
  unsigned long long column;
};

using Item = ItemOf<sizeof(Bits) == 8>;
static_assert(sizeof(Item) == (sizeof(Bits) == 8 ? kWideItemSize : kNarrowItemSize));
constexpr int kLargestTile = kNetworkTileBytes / sizeof(Item);

// Permutes a tile, so that neighbouring threads use different banks at every distance of the network.
__device__ inline unsigned Slot(unsigned place) { return place ^ (place >> kStepsPerBarrier & 15); }

// Sorts each bitonic run of 1 << bits items. If `alternates`, every second one descends.
__device__ inline void MergeRuns(Item* tile, unsigned count, int bits, bool alternates) {
  const unsigned descending_bit = alternates ? 1u << bits : 0;
  for (int top = bits; top > 0; top -= kStepsPerBarrier) {
    // A thread holds the items whose places differ only in three bits, from `low` up, and so does three steps alone.
    const int low = top > kStepsPerBarrier ? top - kStepsPerBarrier : 0;
    const unsigned first = (threadIdx.x >> low << (low + kStepsPerBarrier)) | (threadIdx.x & ((1u << low) - 1));
    if (first < count) {
      Item held[kItemsPerThread];
#pragma unroll
      for (unsigned i = 0; i < kItemsPerThread; ++i) {
        held[i] = tile[Slot(first | i << low)];
      }
#pragma unroll
      for (int step = kStepsPerBarrier - 1; step >= 0; --step) {
        if (low + step >= top) {
          continue;
        }
#pragma unroll
        for (unsigned i = 0; i < kItemsPerThread; ++i) {
          const unsigned partner = i | 1u << step;
          if (partner != i) {
            const Item left = held[i];
            const Item right = held[partner];
            const bool descends = (first | i << low) & descending_bit;
            const bool swaps = (right < left) != descends;
            held[i] = swaps ? right : left;
            held[partner] = swaps ? left : right;
          }
        }
      }
#pragma unroll
      for (unsigned i = 0; i < kItemsPerThread; ++i) {
        tile[Slot(first | i << low)] = held[i];
      }
    }
    __syncthreads();
  }
}

// Makes each ascending run and the descending one after it into one bitonic run of their lesser half. `count` remain.
__device__ inline void KeepLesserHalves(Item* tile, unsigned count, int bits) {
  constexpr unsigned kEach = kItemsPerThread / 2;
  Item lesser[kEach];
#pragma unroll
  for (unsigned i = 0; i < kEach; ++i) {
    const unsigned place = i * blockDim.x + threadIdx.x;
    const unsigned source = place + (place >> bits << bits);
    if (place < count) {
      const Item left = tile[Slot(source)];
      const Item right = tile[Slot(source + (1u << bits))];
      lesser[i] = right < left ? right : left;
    }
  }
  __syncthreads();
#pragma unroll
  for (unsigned i = 0; i < kEach; ++i) {
    const unsigned place = i * blockDim.x + threadIdx.x;
    if (place < count) {
      tile[Slot(place)] = lesser[i];
    }
  }
  __syncthreads();
}

__device__ inline void LoadTile(const NetworkArguments& task, long long first_row, unsigned part, Item* tile) {
  // All loads are issued before the first is used.
  Bits elements[kItemsPerThread];
#pragma unroll
  for (unsigned i = 0; i < kItemsPerThread; ++i) {
    const unsigned place = i * blockDim.x + threadIdx.x;
    const long long row = first_row + (place >> task.part_bits);
    const unsigned column = (part << task.part_bits) | (place & ((1u << task.part_bits) - 1));
    const bool reads = !task.candidates && row < task.rows && column < task.length;
    elements[i] = reads ? At<Bits>(task.input, row, column) : Bits(0);
  }
#pragma unroll
  for (unsigned i = 0; i < kItemsPerThread; ++i) {
    const unsigned place = i * blockDim.x + threadIdx.x;
    const long long row = first_row + (place >> task.part_bits);
    const unsigned column = (part << task.part_bits) | (place & ((1u << task.part_bits) - 1));
    Item item = Item::Make(KeyOf(elements[i], task.order), column);
    if (row >= task.rows || column >= task.length) {
      item = Item::Make(Bits(~0ull), ~0u);
    } else if (task.candidates) {
      item = static_cast<const Item*>(task.candidates)[row * task.length + column];
    }
    tile[Slot(place)] = item;
  }
  __syncthreads();
}

__device__ inline void StoreTile(const NetworkArguments& task, long long first_row, unsigned part, const Item* tile,
                                 unsigned count) {
#pragma unroll 4
  for (unsigned place = threadIdx.x; place < count; place += blockDim.x) {
    const long long row = first_row + (place >> task.run_bits);
    const unsigned column = place & ((1u << task.run_bits) - 1);
    if (row >= task.rows || column >= task.kept) {
      continue;
    }
    const Item item = tile[Slot(place)];
    if (task.survivors) {
      static_cast<Item*>(task.survivors)[(row * task.parts + part) * task.kept + column] = item;
    } else {
      // A key has lost the sign of a zero and the bits of a NaN.
      At<Bits>(task.values, row, column) = At<Bits>(task.input, row, item.index());
      At<long long>(task.indices, row, column) = item.index();
    }
  }
}

extern "C" __global__ void __launch_bounds__(kLargestTile / kItemsPerThread) sort_tiles(const NetworkArguments task) {
  __shared__ Item tile[kLargestTile];
  unsigned count = blockDim.x * kItemsPerThread;
  const long long first_row = (long long)(blockIdx.x / task.parts) * (count >> task.part_bits);
  const unsigned part = blockIdx.x % task.parts;
  LoadTile(task, first_row, part, tile);

  // Runs double until they are as long as what is kept. From then on, half of the items drop out at each level.
  for (int level = 1; level <= task.part_bits; ++level) {
    if (level > task.run_bits) {
      count /= 2;
      KeepLesserHalves(tile, count, task.run_bits);
    }
    MergeRuns(tile, count, level < task.run_bits ? level : task.run_bits, level < task.part_bits);
  }
  StoreTile(task, first_row, part, tile, count);
}
