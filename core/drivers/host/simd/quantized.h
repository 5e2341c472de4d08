// Products with weights that are codes of 4 or 8 bits.
#pragma once

#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// A row of codes is read in blocks of this many bytes.
inline constexpr int64_t kCodeBlock = 16;
// The terms of a block of 4-bit codes. The rows of activations are padded to a multiple.
inline constexpr int64_t kTermBlock = 2 * kCodeBlock;
// A sum of this many products of 16 and 8 bits fits in 32, and this many steps of a panel stay in the L1 cache.
inline constexpr int64_t kMostTermsInRun = 256;

struct CodeFormat {
  int bits = 8;
  bool high_first = false;
  const float* table = nullptr;  // The value of each code. Without one, a code is its value in two's complement.
  // Whether the activations are 16-bit integers, which are multiplied in pairs. Never with a table.
  bool in_pairs = false;
  // Whether each of those is then split into two signed bytes. That is for one row, and 4 bits.
  bool is_split = false;

  // A step of a product takes one 4-byte word from a row of activations.
  int64_t terms_in_word() const { return in_pairs ? 2 : 1; }
  // What the product adds to each value, and so what the offsets must take away again.
  int excess() const { return in_pairs && bits == 4 ? 8 : 0; }
};

// A power of two that brings the greatest magnitude among the values below 2^15 - 2^8, and above 2^14 - 2^8.
// It is 0 if the values are not to be rounded: one is not finite, or outliers would cost the others too many digits.
float FactorTo16Bits(const float* values, int64_t count);

// Makes a row of activations from values times the factor, in the order in which the codes will meet them. Gives the
// sum of each run of them too. `count` and `run` are multiples of kTermBlock.
void ArrangeActivations(const CodeFormat& format, const float* values, int64_t count, float factor, int64_t run,
                        void* row, float* sums);

// The address need not be valid.
inline void PrefetchAt(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// The scales or zero points that the next block will read. They lie far apart, so each would wait for memory.
struct LaterTerms {
  void Prefetch(int64_t group, int64_t column) const {
    PrefetchAt(first + group * group_bytes + column * column_bytes);
  }

  uintptr_t first = 0;
  int64_t group_bytes = 0;
  int64_t column_bytes = 0;
};

// c[i][j] = the sum, over the runs r, of (a[i] . values of codes[j]) * scales[g][j] + a_sums[i][r] * offsets[g][j],
// where g = r / runs_in_group.
struct CodeProduct {
  CodeFormat format;
  const uint32_t* a = nullptr;
  int64_t a_pitch = 0;
  int64_t rows = 0;
  const float* a_sums = nullptr;  // One for each run.
  Matrix codes{};                 // Bytes, with a dense row for each column of `c`.
  int64_t terms = 0;              // A multiple of kTermBlock.
  int64_t run = 0;                // Likewise, and at most kMostTermsInRun.
  int64_t runs_in_group = 1;
  // Without scales, `c` is int32 and the sums are exact.
  const float* scales = nullptr;
  const float* offsets = nullptr;
  LaterTerms later[2] = {};
  void* c = nullptr;      // Zeros.
  int64_t pitch = 0;      // Of `c`, the scales and the offsets. A multiple of kLanes.
  bool has_vnni = false;  // AVX-512's.
};
void MultiplyCodes(const CodeProduct& product);

}  // namespace npukit::host
