// What the host tells attention's own kernels. NVRTC compiles this text too, so it includes nothing.
#pragma once

namespace npukit::cuda::dnn {

// A tensor of [batches, heads, rows, columns].
struct Heads {
  void* first;
  long long strides[4];
};

// ---- Rows that the mask hides wholly. A warp takes one row of the mask.

constexpr int kHiddenRowsThreads = 256;
constexpr int kHiddenRowsPerBlock = kHiddenRowsThreads / 32;

struct HiddenRowsArguments {
  Heads mask;
  Heads out;
  Heads logsumexp;
  long long mask_batches;  // 1 if the batches share a mask.
  long long mask_heads;    // Likewise.
  long long batches;
  long long heads;
  long long queries;
  long long keys;
  long long channels;
  bool causal;
};

// ---- Decoding. A block takes a tile of the queries that share a key head, and one part of the keys.

constexpr int kDecodeThreads = 128;
constexpr int kDecodeWidth = 8;  // The features or channels of a thread.

// A partial result is the greatest score, the total weight, and then a weighted sum for each channel.
constexpr int kPartialHeader = 2;

struct DecodeArguments {
  Heads query;
  Heads key;
  Heads value;
  Heads mask;  // `first` is null if there is none.
  Heads out;
  Heads logsumexp;
  float* partials;  // For each query and part, if there are several parts.
  int heads;
  int key_heads;
  int queries;
  int keys;
  int tiles;  // Of a key head.
  int parts;
  int keys_of_part;
  float scale;
  bool causal;
};

}  // namespace npukit::cuda::dnn
