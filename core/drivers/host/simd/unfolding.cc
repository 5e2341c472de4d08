// Unfolds the windows of a convolution into a panel, a vector of neighbouring places at a time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/unfolding.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;

constexpr int64_t kStep = hn::MaxLanes(Floats());
constexpr int64_t kRowsInCache = 64;

// The places from (y, x) on, for some channels. It writes whole vectors, so the run after it has to follow.
HWY_INLINE void UnfoldRun(const Windows& w, int64_t start, int64_t channels, int64_t y, int64_t x, float* panel) {
  const Floats d;
  const hn::RebindToSigned<Floats> di;
  const int64_t stride = w.x.stride, pitch = w.x.taps * w.y.taps * kUnfoldedPitch, jump = w.channel_stride;
  const int64_t reach = (channels - 1) * jump + stride * kStep;
  const auto ramp = hn::Mul(hn::Iota(di, 0), hn::Set(di, stride));
  for (int64_t across = 0; across < w.x.taps; ++across) {
    const int64_t column = w.x.Source(x, across);
    const auto columns = hn::Add(ramp, hn::Set(di, column));
    const auto inside =
        hn::RebindMask(d, hn::AndNot(hn::IsNegative(columns), hn::Lt(columns, hn::Set(di, w.x.length))));
    for (int64_t down = 0; down < w.y.taps; ++down) {
      const int64_t row = w.y.Source(y, down), offset = start + row * w.row_stride + column;
      float* target = panel + (down * w.x.taps + across) * kUnfoldedPitch;
      const auto each = [&](auto read) HWY_ATTR __attribute__((always_inline)) {
        for (int64_t c = 0; c < channels; ++c) hn::StoreU(read(offset + c * jump), d, target + c * pitch);
      };
      const float* data = w.data;
      if (row < 0 || row >= w.y.length) {
        each([&](int64_t) HWY_ATTR { return hn::Zero(d); });
      } else if (stride > 2 || offset < 0 || offset + reach > w.extent) {
        each([&](int64_t at) HWY_ATTR {
          return hn::MaskedGatherIndex(inside, d, data + at - column,
                                       hn::IfThenElseZero(RebindMask(di, inside), columns));
        });
      } else if (stride == 2) {
        each([&](int64_t at) HWY_ATTR {
          return hn::IfThenElseZero(inside,
                                    hn::ConcatEven(d, hn::LoadU(d, data + at + kStep), hn::LoadU(d, data + at)));
        });
      } else {
        each([&](int64_t at) HWY_ATTR { return hn::IfThenElseZero(inside, hn::LoadU(d, data + at)); });
      }
    }
  }
}

// Windows that lie far apart, such as patches, are transposed instead of gathered. False if any reaches the padding.
bool TryTransposeRun(const Windows& w, int64_t start, int64_t channels, int64_t y, int64_t x, int64_t length,
                     float* panel) {
  if (w.x.stride <= 2 || w.x.dilation != 1 || std::min(w.x.taps, length) < 4) return false;
  if (w.x.Source(x, 0) < 0 || w.x.Source(x + length - 1, w.x.taps - 1) >= w.x.length) return false;
  if (w.y.Source(y, 0) < 0 || w.y.Source(y, w.y.taps - 1) >= w.y.length) return false;
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t down = 0; down < w.y.taps; ++down, panel += w.x.taps * kUnfoldedPitch) {
      const float* first =
          w.data + start + c * w.channel_stride + w.y.Source(y, down) * w.row_stride + w.x.Source(x, 0);
      auto* data = reinterpret_cast<std::byte*>(const_cast<float*>(first));
      ReadMatrix({data, NPUKIT_FLOAT32, w.x.taps, length, 1, w.x.stride}, panel, kUnfoldedPitch);
    }
  }
  return true;
}

void Unfold(const Windows& w, const Region& block, float* panel) {
  const int64_t taps = w.x.taps * w.y.taps, first = block.row / taps, channels = block.height / taps;
  const int64_t first_x = block.column % w.x.places, rows_before = block.column / w.x.places;
  const int64_t first_y = rows_before % w.y.places, first_image = rows_before / w.y.places;
  for (int64_t c = 0, together = CeilDiv(kRowsInCache, taps); c < channels; c += together) {
    int64_t start = first_image * w.image_stride + (first + c) * w.channel_stride, y = first_y, x = first_x;
    for (int64_t done = 0, length; done < block.width; done += length) {
      length = std::min(kStep, w.x.places - x);
      const int64_t count = std::min(together, channels - c);
      float* target = panel + c * taps * kUnfoldedPitch + done;
      if (!TryTransposeRun(w, start, count, y, x, length, target)) UnfoldRun(w, start, count, y, x, target);
      x += length;
      if (x == w.x.places) x = 0, ++y;
      if (y == w.y.places) y = 0, start += w.image_stride;
    }
  }
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(Unfold);

void Unfold(const Windows& windows, const Region& block, float* panel) {
  HWY_DYNAMIC_DISPATCH(Unfold)(windows, block, panel);
}
}  // namespace npukit::host
#endif
