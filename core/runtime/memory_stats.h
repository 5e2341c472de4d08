#pragma once

#include <algorithm>
#include <cstdint>

namespace npukit::runtime {

struct Stat {
  void Change(int64_t amount) {
    current += amount;
    if (current > peak) highest = std::max(highest, peak = current);
    (amount > 0 ? allocated : freed) += amount > 0 ? amount : -amount;
  }
  void ResetPeak() { peak = current; }
  void ResetAccumulated() { allocated = freed = 0; }

  int64_t current = 0, peak = 0, allocated = 0, freed = 0;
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
  int64_t retries = 0, failures = 0;
};

}  // namespace npukit::runtime
