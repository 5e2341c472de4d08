#include "core/drivers/host/kernels/planes.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace npukit::host {
namespace {

// The planes of a box should stay in the L2 cache, and a few of its rows of sums in the L1 cache.
constexpr int64_t kBytesForPlanes = 384 << 10;
constexpr int64_t kFewestPlaces = 112;
constexpr int64_t kMostPlaces = 2048;
constexpr int64_t kLongFilter = 256;
// Keeps the cost of a hopeless layout from overflowing.
constexpr int64_t kImpossiblePlane = int64_t{1} << 38;
// The time to copy a value, in multiplications.
constexpr double kCopyCost = 12;

template <class Visit>
void ForEachMatrix(const Images& images, const Point& pitches, Visit visit) {
  if (Volume(images.sizes) == 0) {
    return;
  }
  const Point& strides = images.strides;
  for (int64_t i = 0; i < images.sizes[0]; ++i) {
    for (int64_t j = 0; j < images.sizes[1]; ++j) {
      std::byte* data = images.data + (i * strides[0] + j * strides[1]) * vm::SizeOf(images.dtype);
      const Matrix matrix = {data, images.dtype, images.sizes[2], images.sizes[3], strides[2], strides[3]};
      visit(matrix, (i * pitches[0] + j * pitches[1]) * ValueSize(images.dtype));
    }
  }
}

}  // namespace

int64_t Volume(const Point& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

Point PointAt(int64_t number, const Point& sizes) {
  Point point{};
  for (int d = kAxes - 1; d >= 0 && number > 0; --d) {
    point[d] = number % sizes[d];
    number /= sizes[d];
  }
  return point;
}

Images Images::Channel(int64_t channel) const {
  Images result = *this;
  result.data += channel * channel_stride * vm::SizeOf(dtype);
  return result;
}

Images Images::Sampled(const Point& first, const Point& steps, const Point& counts) const {
  Images result = *this;
  for (int d = 0; d < kAxes; ++d) {
    const int64_t left = sizes[d] - first[d];
    result.data += first[d] * strides[d] * vm::SizeOf(dtype);
    result.sizes[d] = std::max<int64_t>(std::min(steps[d] == 1 ? left : CeilDiv(left, steps[d]), counts[d]), 0);
    result.strides[d] *= steps[d];
  }
  return result;
}

void Images::Read(std::byte* values, const Point& pitches) const {
  ForEachMatrix(*this, pitches, [&](const Matrix& matrix, size_t at) { ReadMatrix(matrix, values + at, pitches[2]); });
}

void Images::Write(const std::byte* values, const Point& pitches) const {
  ForEachMatrix(*this, pitches, [&](const Matrix& matrix, size_t at) { WriteMatrix(matrix, values + at, pitches[2]); });
}

// Sharing a plane saves copies, and leaves gaps whose sums are wasted. The cheapest mixture wins.
Planes::Planes(const WindowAxes& axes, int64_t channels, double uses, DType type) : value_size_(ValueSize(type)) {
  unsigned best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (unsigned shifting = 0; shifting < 1U << kAxes; shifting += 2) {
    LayOut(axes, shifting, channels);
    const int64_t sums = RoundUp(Span(BoxAt(0)), kLanes);
    const double cost = double(box_count()) * (double(sums) * uses + double(channel_size()) * kCopyCost);
    if (cost < least) {
      least = cost;
      best = shifting;
    }
  }
  LayOut(axes, best, channels);
}

Planes::Sharing Planes::Share(const WindowAxis& axis, bool shifts) {
  const auto share = [&](int64_t a, int64_t b) { return shifts ? (a - b) % axis.step == 0 : a == b; };
  Sharing sharing;
  std::vector<int64_t>& starts = sharing.starts;
  for (const int64_t offset : axis.offsets) {
    const auto start = std::ranges::find_if(starts, [&](int64_t other) { return share(offset, other); });
    sharing.plane_of_tap.push_back(start - starts.begin());
    if (start == starts.end()) {
      starts.push_back(offset);
    } else {
      *start = std::min(*start, offset);
    }
  }
  sharing.reaches.resize(starts.size());
  for (size_t tap = 0; tap < axis.offsets.size(); ++tap) {
    const int64_t plane = sharing.plane_of_tap[tap];
    const int64_t shift = (axis.offsets[tap] - starts[plane]) / axis.step;
    sharing.shift_of_tap.push_back(shift);
    sharing.reaches[plane] = std::max(sharing.reaches[plane], shift);
  }
  return sharing;
}

void Planes::LayOut(const WindowAxes& axes, unsigned shifting, int64_t channels) {
  for (int d = 0; d < kAxes; ++d) {
    // A long filter always shares, which bounds both the planes and the time to find them.
    const bool is_long = std::ssize(axes[d].offsets) > kLongFilter;
    sharings_[d] = Share(axes[d], is_long || (shifting >> d & 1U) != 0);
    places_[d] = axes[d].places;
    steps_[d] = axes[d].step;
    plane_counts_[d] = std::ssize(sharings_[d].starts);
  }
  const int64_t bytes_for_place = channels * Volume(plane_counts_) * int64_t(value_size_);
  int64_t room = std::clamp(kBytesForPlanes / bytes_for_place, kFewestPlaces, kMostPlaces);
  int64_t pitch = 1;
  for (int d = kAxes - 1; d >= 0; --d) {
    box_counts_[d] = CeilDiv(places_[d], room);
    box_sizes_[d] = CeilDiv(places_[d], box_counts_[d]);
    box_counts_[d] = CeilDiv(places_[d], box_sizes_[d]);
    room = box_counts_[d] == 1 ? room / box_sizes_[d] : 1;
    pitches_[d] = pitch;
    pitch = std::min(pitch * (box_sizes_[d] + std::ranges::max(sharings_[d].reaches)), kImpossiblePlane);
  }
  // An odd number of vectors keeps the planes out of each other's cache sets.
  plane_size_ = ((CeilDiv(pitch, kLanes) + 1) | 1) * int64_t{kLanes};
}

Box Planes::BoxAt(int64_t number) const {
  Box box = {PointAt(number, box_counts_), {}};
  for (int d = 0; d < kAxes; ++d) {
    box.first[d] *= box_sizes_[d];
    box.sizes[d] = std::min(box_sizes_[d], places_[d] - box.first[d]);
  }
  return box;
}

int64_t Planes::Span(const Box& box) const {
  int64_t span = 1;
  for (int d = 0; d < kAxes; ++d) {
    span += (box.sizes[d] - 1) * pitches_[d];
  }
  return span;
}

int64_t Planes::OffsetOf(const Point& tap) const {
  int64_t plane = 0;
  int64_t shift = 0;
  for (int d = 0; d < kAxes; ++d) {
    plane = plane * plane_counts_[d] + sharings_[d].plane_of_tap[tap[d]];
    shift += sharings_[d].shift_of_tap[tap[d]] * pitches_[d];
  }
  return plane * plane_size_ + shift;
}

void Planes::Pack(const Images& channel, const Box& box, std::byte* values) const {
  std::memset(values, 0, channel_size() * value_size_);
  for (int64_t number = 0; number < Volume(plane_counts_); ++number) {
    const Point plane = PointAt(number, plane_counts_);
    Point first{};
    Point counts{};
    int64_t corner = number * plane_size_;
    for (int d = 0; d < kAxes; ++d) {
      const int64_t start = box.first[d] * steps_[d] + sharings_[d].starts[plane[d]];
      const int64_t padded = start < 0 ? CeilDiv(-start, steps_[d]) : 0;
      first[d] = start + padded * steps_[d];
      counts[d] = box.sizes[d] + sharings_[d].reaches[plane[d]] - padded;
      corner += padded * pitches_[d];
    }
    channel.Sampled(first, steps_, counts).Read(values + corner * value_size_, pitches_);
  }
}

}  // namespace npukit::host
