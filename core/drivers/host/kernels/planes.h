// Images, copied so that each tap of a convolution reads one contiguous run.
//
// A box of the result's places is numbered in row-major order, with gaps at the ends of its rows. The input that it
// needs is copied to zero-padded planes with the same pitches, one for each remainder of the strides. A tap then reads
// the places' numbers plus a constant. That copies the input about once, where im2col copies it once for each tap.
#pragma once

#include <array>
#include <vector>

#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// The batch and the spatial dimensions, after as many dimensions of size 1 as it takes.
inline constexpr int kAxes = 4;
using Point = std::array<int64_t, kAxes>;

int64_t Volume(const Point& sizes);
// The point with this row-major number.
Point PointAt(int64_t number, const Point& sizes);

// One channel of a batch. Strides are in elements.
struct Images {
  Images Channel(int64_t channel) const;
  // At most `counts` points, `steps` apart. `first` is not negative.
  Images Sampled(const Point& first, const Point& steps, const Point& counts) const;
  // To and from values with those pitches, of which the last is 1.
  void Read(std::byte* values, const Point& pitches) const;
  void Write(const std::byte* values, const Point& pitches) const;

  std::byte* data;
  DType dtype;
  int64_t channel_stride;
  Point sizes;
  Point strides;
};

// Tap t of place i reads position i * step + offsets[t], or 0 outside the image.
struct WindowAxis {
  int64_t places = 1;
  int64_t step = 1;
  std::vector<int64_t> offsets = {0};
};
using WindowAxes = std::array<WindowAxis, kAxes>;

struct Box {
  Point first;
  Point sizes;
};

// It depends on the sizes alone, and never on the number of threads.
class Planes {
 public:
  // `channels` are copied at a time, and `uses` multiplications follow for each place of each.
  Planes(const WindowAxes& axes, int64_t channels, double uses, DType type);

  int64_t box_count() const { return Volume(box_counts_); }
  Box BoxAt(int64_t number) const;
  // The numbers of the box's places are below this.
  int64_t Span(const Box& box) const;
  const Point& pitches() const { return pitches_; }

  // In values. Each has room for a vector that reaches past a span.
  int64_t plane_size() const { return plane_size_; }
  int64_t channel_size() const { return plane_size_ * Volume(plane_counts_); }
  // Where a tap of place 0 lies in its channel.
  int64_t OffsetOf(const Point& tap) const;

  // Fills `channel_size()` values.
  void Pack(const Images& channel, const Box& box, std::byte* values) const;

 private:
  // Along one axis, a plane holds the positions start + i * step. A tap reads one plane, some places further on.
  struct Sharing {
    std::vector<int64_t> starts;
    std::vector<int64_t> reaches;
    std::vector<int64_t> plane_of_tap;
    std::vector<int64_t> shift_of_tap;
  };

  static Sharing Share(const WindowAxis& axis, bool shifts);
  // Bit d of `shifting` says whether taps share planes along axis d.
  void LayOut(const WindowAxes& axes, unsigned shifting, int64_t channels);

  size_t value_size_;
  std::array<Sharing, kAxes> sharings_;
  Point places_{};
  Point steps_{};
  Point plane_counts_{};
  Point box_sizes_{};
  Point box_counts_{};
  Point pitches_{};
  int64_t plane_size_ = 0;
};

}  // namespace npukit::host
