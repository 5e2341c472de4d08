// When the caching allocator gives segments back to the driver.
#include "core/runtime/device/device.h"
#include "core/runtime/memory/caching_allocator.h"

namespace npukit::runtime {
namespace {

using Stats = MemoryStats;

// Reserved memory may be this multiple of the peak in use, and some slack. A program that needs again what was given
// back, as one with several streams may, gets up to the second multiple, so that it settles.
constexpr uint64_t kUsualMultiple = 2;
constexpr uint64_t kGreatestMultiple = 4;
constexpr uint64_t kSlack = 128 << 20;
// A stream may be waiting for something that the host has yet to do. Its segments then go back later.
constexpr std::chrono::seconds kLongestTrim{2};

bool IsUnused(const Segment& segment) {
  return segment.first->state == Block::kFree && !segment.first->after && segment.graphs == 0;
}

Events LastUsesOf(std::span<Block* const> blocks) {
  Events uses;
  for (const Block* block : blocks) {
    std::ranges::copy(block->users.events(), std::back_inserter(uses));
  }
  return uses;
}

}  // namespace

void CachingAllocator::CollectFinished() {
  std::vector<Block*> finished;
  std::erase_if(awaiting_, [&](Block* block) {
    const bool is_held = block->segment->is_shared() && block->segment->graphs > 0;
    if (is_held || !block->users.Finished()) {
      return false;
    }
    finished.push_back(block);
    return true;
  });
  for (Block* block : finished) {
    if (block->state == Block::kRetired) {
      RemoveSegment(*block->segment);
    } else {
      Release(block);
    }
  }
}

void CachingAllocator::AwaitUsers(Lock& lock) {
  AwaitUnlocked(LastUsesOf(awaiting_), lock);
  CollectFinished();
}

void CachingAllocator::Retire(Segment& segment) {
  // Any stream of the program's may use it without record_stream, which cudaFree forgives by waiting for them all.
  std::vector<Stream*> streams = device_.PublicStreams();
  streams.push_back(&segment.stream);
  streams.insert(streams.end(), segment.used_on.begin(), segment.used_on.end());
  Users users;
  for (Stream* stream : streams) {
    if (!stream->Query()) {
      users.Add(*stream);
    }
  }
  const bool is_in_use = users.Close();
  Block* block = segment.first;
  Withdraw(block);
  if (!is_in_use) {
    RemoveSegment(segment);
    return;
  }
  block->state = Block::kRetired;
  block->users = std::move(users);
  awaiting_.push_back(block);
}

// Nothing can allocate from the pool of graphs that are gone.
void CachingAllocator::RetireIfOrphaned(Segment& segment) {
  if (segment.graph_pool && !graphs_of_pool_.contains(segment.graph_pool) && IsUnused(segment)) {
    Retire(segment);
  }
}

std::vector<Segment*> CachingAllocator::UnusedSegments() {
  MergeRecent();
  std::vector<Segment*> unused;
  for (auto& [_, segment] : segments_) {
    if (IsUnused(segment)) {
      unused.push_back(&segment);
    }
  }
  return unused;
}

void CachingAllocator::AddGraph(uint64_t pool) {
  const std::lock_guard lock(mutex_);
  ++graphs_of_pool_[pool];
}

void CachingAllocator::Hold(const npukit_allocation* allocation, int change) {
  const std::lock_guard lock(mutex_);
  for (auto& [_, segment] : segments_) {
    if (segment.allocation == allocation) {
      segment.graphs += change;
    }
  }
  for (std::list<Segment>* imports : {&imports_, &freed_imports_}) {
    for (Segment& segment : *imports) {
      if (segment.allocation == allocation) {
        segment.graphs += change;
      }
    }
  }
}

void CachingAllocator::LetGoOf(Segment& segment, const std::set<Stream*>& used_on) {
  --segment.graphs;
  segment.used_on.insert(used_on.begin(), used_on.end());
  if (!segment.is_shared() && !segment.is_imported()) {
    return;
  }
  // Such a segment is not retired: it goes back as soon as its block's users are done.
  for (Stream* stream : used_on) {
    segment.first->users.Add(*stream);
  }
  if (segment.first->state == Block::kAwaitingUsers) {
    segment.first->users.Close();
  }
}

void CachingAllocator::DropGraph(uint64_t pool, const std::set<const npukit_allocation*>& held,
                                 const std::set<Stream*>& used_on) {
  const std::lock_guard lock(mutex_);
  --graphs_of_pool_[pool];
  if (graphs_of_pool_[pool] == 0) {
    graphs_of_pool_.erase(pool);
  }
  for (auto& [_, segment] : segments_) {
    if (held.contains(segment.allocation)) {
      LetGoOf(segment, used_on);
    }
  }
  for (std::list<Segment>* imports : {&imports_, &freed_imports_}) {
    for (Segment& segment : *imports) {
      if (held.contains(segment.allocation)) {
        LetGoOf(segment, used_on);
      }
    }
  }
  for (Segment* segment : UnusedSegments()) {
    RetireIfOrphaned(*segment);
  }
}

void CachingAllocator::ReleaseUnused(Lock& lock) {
  AwaitUsers(lock);
  for (Segment* segment : UnusedSegments()) {
    Retire(*segment);
  }
  AwaitUsers(lock);
}

void CachingAllocator::EmptyCache() {
  Lock lock(mutex_);
  ReleaseUnused(lock);
  peak_ = Current(Stats::kActiveBytes);
  largest_trimmed_ = 0;
  regrown_ = 0;
  lock.unlock();
  CollectImports();
}

void CachingAllocator::Trim(uint64_t size, Lock& lock) {
  if (size <= largest_trimmed_) {
    regrown_ += size;
  }
  const uint64_t peak = std::max(peak_, Current(Stats::kActiveBytes) + size);
  const uint64_t limit = std::min(kUsualMultiple * peak + regrown_, kGreatestMultiple * peak) + kSlack;
  uint64_t kept = Current(Stats::kReservedBytes) + size;
  if (kept <= limit) {
    return;
  }
  for (const auto& [_, segment] : segments_) {
    const bool is_a_graphs = segment.graph_pool && segment.graphs > 0;  // In use, though its tensors are freed.
    if (is_a_graphs || segment.first->state == Block::kRetired) {
      kept -= segment.size;
    }
  }

  // It goes well below the limit, since each trim waits for the device.
  const uint64_t goal = kept > limit ? limit - peak / 2 : kept;
  std::vector<Segment*> unused = UnusedSegments();
  std::ranges::sort(unused, {}, &Segment::last_use);
  const size_t first_retired = awaiting_.size();
  for (Segment* segment : unused) {
    if (kept <= goal) {
      break;
    }
    kept -= segment->size;
    largest_trimmed_ = std::max(largest_trimmed_, segment->size);
    Retire(*segment);
  }
  const Events uses = LastUsesOf(std::span(awaiting_).subspan(first_retired));
  AwaitUnlocked(uses, lock, std::chrono::steady_clock::now() + kLongestTrim);
  CollectFinished();
}

}  // namespace npukit::runtime
