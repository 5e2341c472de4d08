#include "core/drivers/host/kernels/key_span.h"

#include <cmath>
#include <optional>

#include "core/drivers/host/kernels/block.h"

namespace npukit::host {
namespace {

constexpr float kHiding = -1e30F;

bool IsShown(double term) { return !(term <= kHiding); }

// The first key that is shown, or the last. Empty if there is none.
std::optional<int64_t> OutermostShown(const Matrix& mask, bool is_last) {
  constexpr int64_t kPiece = 256;
  thread_local Scratch scratch;
  const auto fold = FindFolds(NPUKIT_GREATEST, NPUKIT_FLOAT32).rows;
  // The first piece is short, since most masks hide nothing at one end.
  for (int64_t done = 0; done < mask.columns; done += done == 0 ? int64_t{kLanes} : kPiece) {
    const int64_t count = std::min(done == 0 ? int64_t{kLanes} : kPiece, mask.columns - done);
    const int64_t start = is_last ? mask.columns - done - count : done;
    ValueBlock<float> piece(scratch, 1, count);
    piece.Read(mask.Submatrix(0, start, 1, count));
    double greatest = -INFINITY;
    fold(&greatest, piece.data, 1, count, 0);
    if (!IsShown(greatest)) {
      continue;
    }
    int64_t i = is_last ? count - 1 : 0;
    while (!IsShown(piece.data[i])) {
      i += is_last ? -1 : 1;
    }
    return start + i;
  }
  return {};
}

}  // namespace

KeySpan UnhiddenKeys(const Matrix& mask) {
  const std::optional<int64_t> first = OutermostShown(mask, false);
  if (!first) {
    return {0, mask.columns};
  }
  return {*first, OutermostShown(mask, true).value_or(*first) + 1};
}

}  // namespace npukit::host
