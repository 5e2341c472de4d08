// Loops for gathers, scatters and atomics.
#pragma once

#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// Whether least <= index < end for all of them. It reads whole vectors.
bool AllBetween(const int64_t* indices, size_t count, int64_t least, int64_t end);

// The elements of a buffer that some points access. The tiles are INT64, INT64 and BOOL.
struct Accesses {
  Tile mapped;
  Tile offsets;
  Tile enabled;
  size_t count;
  uint64_t limit;  // The buffer's elements.
};
// Gives each point base + size * (mapped + offset), or `nowhere` unless it is enabled and inside the buffer. `out` may
// be `mapped`. Returns whether all that are enabled are inside.
bool FindAddresses(uint64_t* out, const Accesses& accesses, uint64_t base, size_t size, uint64_t nowhere);

// out[row][i] = source[row * row_stride + positions[i]], or 0 where a position is negative. Elements have 4 bytes, and
// `out` is dense. Returns false, with `out` spoilt, if that would leave the `limit` elements or spans too many.
bool GatherColumns(void* out, const Matrix& source, const int64_t* positions, int64_t limit);

// Between dense rows of `size` bytes and an address for each. For address 0 a gather gives zeros, and a scatter skips.
void GatherRows(void* out, const uint64_t* addresses, size_t rows, size_t size);
void ScatterRows(const uint64_t* addresses, const void* values, size_t rows, size_t size);

struct RowTerms {
  const void* values;
  size_t rows;
  size_t columns;
  int64_t pitch;
  const int32_t* enabled = nullptr;  // Dense. Null if all are.
};

// Combine values into memory, in order.
struct Combiners {
  void (*rows)(const uint64_t* addresses, const RowTerms& terms);  // As ScatterRows.
  void (*each)(const uint64_t* addresses, const void* values, size_t count);
};
Combiners FindCombiners(npukit_combine combine, DType type);
// Those that put a value of 4 or 8 bytes in the place of the old one.
Combiners FindOverwriters(size_t size);

}  // namespace npukit::host
