// What the host tells the sort's kernels. NVRTC compiles this text too, so it includes nothing.
#pragma once

namespace npukit::cuda::sort {

// The elements of any dtype are sorted by an unsigned key of their own width.
struct Order {
  unsigned long long infinity;  // Its bits, or 0 unless the dtype is a float.
  unsigned long long flip;      // The bits to invert last: a signed integer's sign, and all of them to descend.
  bool is_bool;
};

struct Rows {
  void* first;
  long long row_stride;
  long long stride;
};

// ---- The bitonic network. A block has one tile in shared memory: several short rows, or part of a long one.

constexpr int kNetworkTileBytes = 32768;
constexpr int kStepsPerBarrier = 3;
constexpr int kItemsPerThread = 1 << kStepsPerBarrier;

// An item is a key with its index. It is wide if the key has 64 bits.
constexpr int kNarrowItemSize = 8;
constexpr int kWideItemSize = 16;

struct NetworkArguments {
  Order order;
  Rows input;
  Rows values;
  Rows indices;
  void* candidates;  // The items to read, or null to read `input`.
  void* survivors;   // Where each part's first items go, or null to write `values` and `indices`.
  long long rows;
  unsigned length;  // Of a row of `input` or of `candidates`.
  unsigned kept;
  unsigned parts;  // Of a row. If there are several, each fills a tile.
  int part_bits;   // A part is padded to 1 << part_bits items.
  int run_bits;    // Its first 1 << run_bits items are found.
};

// ---- The radix sort. A block takes one span of a row, a tile at a time.

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kRadixThreads = kDigits;
constexpr int kWarpSize = 32;
constexpr int kMostScanWarps = 32;
constexpr int kRadixTile = 12 * kRadixThreads;  // With the counts, one of 64-bit elements just fits in 48 KiB.

struct RadixArguments {
  Order order;
  Rows from_values;
  Rows from_indices;  // Of 32 bits. The first pass has none.
  Rows to_values;
  Rows to_indices;   // Of 32 bits, but of 64 in the last pass.
  unsigned* counts;  // [rows][spans + 1][kDigits]
  unsigned length;
  unsigned kept;  // Places from here on are not written.
  unsigned spans;
  unsigned span_length;  // Whole tiles.
  int shift;
};

}  // namespace npukit::cuda::sort
