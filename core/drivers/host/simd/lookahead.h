#pragma once

#include <cstddef>

namespace npukit::host {

// Fetches the memory of the next tile a little at a time, during the arithmetic of this one. Otherwise the passes that
// touch memory wait for it, and it is idle during the others.
class Lookahead {
 public:
  // The next tile probably follows these bytes.
  void Follow(const std::byte* data, size_t size) {
    if (size >= kLeastBytes && last_ - first_ < kMostRanges)
      ranges_[last_++ % kMostRanges] = {data + size, data + 2 * size};
  }

  [[gnu::always_inline]] void Advance(int lines) {
    while (lines > 0 && first_ != last_) {
      Range& range = ranges_[first_ % kMostRanges];
      const std::byte *next = range.next, *const end = range.end;
      for (; lines > 0 && next < end; --lines, next += kLine) __builtin_prefetch(next, 0, 2);
      range.next = next;
      first_ += next >= end;
    }
  }

  // The start of the next bytes, for generated code to fetch, or null.
  const std::byte* Take(size_t size) {
    if (first_ == last_) return nullptr;
    Range& range = ranges_[first_ % kMostRanges];
    const std::byte* start = range.next;
    range.next += size;
    first_ += range.next >= range.end;
    return start;
  }

  static constexpr size_t kLine = 64;

 private:
  static constexpr size_t kLeastBytes = 1024, kMostRanges = 8;

  struct Range {
    const std::byte *next, *end;
  };
  Range ranges_[kMostRanges];
  size_t first_ = 0, last_ = 0;
};

}  // namespace npukit::host
