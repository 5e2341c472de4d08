#pragma once

#include <algorithm>
#include <cstdint>

namespace npukit::runtime {

struct Stat {
  void Increase(uint64_t amount) {
    current += int64_t(amount);
    allocated += int64_t(amount);
    peak = std::max(peak, current);
    highest = std::max(highest, current);
  }
  void Decrease(uint64_t amount) {
    current -= int64_t(amount);
    freed += int64_t(amount);
  }
  void ResetPeak() { peak = current; }
  void ResetAccumulated() {
    allocated = 0;
    freed = 0;
  }

  int64_t current = 0;
  int64_t peak = 0;
  int64_t allocated = 0;
  int64_t freed = 0;
  int64_t highest = 0;  // The peak, but never reset.
};

// The statistics of torch.cuda.memory_stats.
struct MemoryStats {
  enum Kind {
    kAllocation,
    kSegment,
    kActive,
    kInactiveSplit,
    kAllocatedBytes,
    kReservedBytes,
    kActiveBytes,
    kInactiveSplitBytes,
    kRequestedBytes,
    kKindCount
  };
  enum Pool { kAll, kSmall, kLarge, kPoolCount };

  Stat stats[kKindCount][kPoolCount];
  int64_t retries = 0;
  int64_t failures = 0;
};

}  // namespace npukit::runtime
