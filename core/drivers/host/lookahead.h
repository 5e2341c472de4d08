#pragma once

#include <cstddef>

namespace npukit::host {

// Fetches the memory of the next tile a little at a time, between the loops of this one. Otherwise the loops that
// touch memory wait for it, and it is idle during the others.
class Lookahead {
 public:
  // The next tile probably follows these bytes.
  void Follow(const std::byte* data, size_t size) {
    if (size >= kLeastBytes && last_ - first_ < kMostRanges)
      ranges_[last_++ % kMostRanges] = {data + size, data + 2 * size};
  }

  void Advance() {
    for (int lines = kLinesAtOnce; lines > 0 && first_ != last_;) {
      Range& range = ranges_[first_ % kMostRanges];
      for (; lines > 0 && range.next < range.end; --lines, range.next += kLine) __builtin_prefetch(range.next, 0, 2);
      first_ += range.next >= range.end;
    }
  }

 private:
  static constexpr size_t kLine = 64, kLeastBytes = 1024, kMostRanges = 8;
  static constexpr int kLinesAtOnce = 48;

  struct Range {
    const std::byte *next, *end;
  };
  Range ranges_[kMostRanges];
  size_t first_ = 0, last_ = 0;
};

}  // namespace npukit::host
