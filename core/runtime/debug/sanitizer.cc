#include "core/runtime/debug/sanitizer.h"

#include <ranges>
#include <unordered_map>

#include "core/runtime/debug/shadow.h"
#include "core/runtime/debug/touched_ranges.h"
#include "core/runtime/device/language.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/runtime/memory/observer.h"

namespace npukit::runtime {
namespace {

constexpr size_t kMostFrames = 16;  // In an error.

using VectorClock = std::map<const Stream*, uint64_t>;

void Merge(VectorClock& into, const VectorClock& other) {
  for (const auto& [stream, time] : other) {
    into[stream] = std::max(into[stream], time);
  }
}

struct Origin {
  std::string op;
  const Stream* stream;  // Null for the host.
  uint64_t time;
  CallStack stack;
};

struct PastAccess {
  bool IsBefore(const VectorClock& clock) const {
    const auto found = clock.find(origin->stream);
    return found != clock.end() && found->second >= origin->time;
  }

  std::shared_ptr<const Origin> origin;
  bool is_write;
  bool was_freed = false;
};

// The last write, and each stream's last read since.
using PastAccesses = std::vector<PastAccess>;

std::string Describe(const char* when, const Origin& origin, bool is_write) {
  std::string text = std::string("\n\n") + when + origin.op;
  text += is_write ? " writes it on " : " reads it on ";
  text += origin.stream ? origin.stream->label() : "the host";
  if (origin.stack.empty()) {
    return text + ", from a thread with no Python stack, such as autograd's.";
  }
  text += ":";
  const auto innermost = std::span(origin.stack).first(std::min(origin.stack.size(), kMostFrames));
  for (const auto& [function, line] : std::views::reverse(innermost)) {
    text += "\n  File \"" + function->file + "\", line " + std::to_string(line) + ", in " + function->name;
  }
  return text;
}

Error Race(const PastAccess& earlier, const Origin& now, const TouchedRange& range) {
  const char* what = "two streams use the same memory in no order";
  const char* remedy = "Make the second stream wait for the first, with second.wait_stream(first) or an event.";
  if (!now.stream) {
    what = "the host uses pinned memory while a copy of it may be pending";
    remedy = "Wait for the copy first, with stream.synchronize() or event.synchronize(), or use another buffer.";
  } else if (earlier.was_freed) {
    what = "memory was freed and reused while another stream may still need it";
    remedy =
        "Call tensor.record_stream(stream) for each stream that uses a tensor of another's, or make the streams wait "
        "for each other before the tensor is freed.";
  }
  std::string message = "NPUKIT_SANITIZER found a race: ";
  message += what + (" (" + FormatSize(range.end - range.begin) + ").");
  message += Describe("First, ", *earlier.origin, earlier.is_write);
  message += Describe("Then, ", now, range.is_written);
  return {Error::kRuntime, message + "\n\n" + remedy};
}

class Sanitizer final : public StreamObserver, public MemoryObserver {
 public:
  void Submitting(Stream& stream, const Command& command) override {
    if (command.IsOrdering()) {
      return;
    }
    const auto origin = std::make_shared<Origin>(command.op.name->text, &stream, 0, current_stack());
    const std::vector<TouchedRange> ranges = RangesOf(command);
    const std::lock_guard lock(mutex_);
    VectorClock& clock = ClockOf(stream);
    for (const TouchedRange& range : ranges) {
      CheckOrdered(range, *origin, clock);
    }
    ++clock[&stream];
    origin->time = clock[&stream];
    for (const TouchedRange& range : ranges) {
      Remember(range, origin, clock);
    }
  }

  void Submitted(Stream& stream, const Command& command, bool accepted) noexcept override {
    if (!accepted || !command.IsOrdering()) {
      return;
    }
    const std::lock_guard lock(mutex_);
    if (const auto* record = command.As<EventRecord>()) {
      events_[record->event] = ClockOf(stream);
    } else if (const auto* wait = command.As<EventWait>()) {
      Merge(streams_[&stream], events_[wait->event]);
    }
  }

  void EventDestroyed(const Event& event) override {
    const std::lock_guard lock(mutex_);
    events_.erase(&event);
  }

  void SawStream(const Stream& stream) override {
    const std::lock_guard lock(mutex_);
    Merge(host_, streams_[&stream]);
  }

  void SawEvent(const Event& event) override {
    const std::lock_guard lock(mutex_);
    Merge(host_, events_[&event]);
  }

  // The allocator waits for the streams that were recorded, so their accesses cannot meet the next owner's.
  void Freeing(const Block& block) override {
    const std::vector<Stream*> users = AllocatorOf(block.segment->device).UsersOf(block);
    const std::lock_guard lock(mutex_);
    VectorClock awaited = host_;
    for (const Stream* user : users) {
      Merge(awaited, streams_[user]);
    }
    shadows_[block.segment->allocation].ForEach(block.offset, block.offset + block.size, [&](PastAccesses& accesses) {
      std::erase_if(accesses, [&](const PastAccess& access) { return access.IsBefore(awaited); });
      for (PastAccess& access : accesses) {
        access.was_freed = true;
      }
    });
  }

  void FreeingPinned(std::span<const std::byte> bytes) override {
    const TouchedRange range = HostRange(bytes.data(), bytes.size(), true);
    const std::lock_guard lock(mutex_);
    shadows_[nullptr].Set(range.begin, range.end, {});
  }

  void SegmentRemoved(const Block& block) override {
    const std::lock_guard lock(mutex_);
    shadows_.erase(block.segment->allocation);
  }

  void CheckHost(const std::string& op, const TouchedRange& range) {
    const Origin origin = {op, nullptr, 0, current_stack()};
    const std::lock_guard lock(mutex_);
    CheckOrdered(range, origin, host_);
  }

 private:
  // What the host has seen comes before whatever it submits next.
  VectorClock& ClockOf(const Stream& stream) {
    Merge(streams_[&stream], host_);
    return streams_[&stream];
  }

  void CheckOrdered(const TouchedRange& range, const Origin& origin, const VectorClock& clock) {
    shadows_[range.allocation].ForEach(range.begin, range.end, [&](const PastAccesses& accesses) {
      for (const PastAccess& earlier : std::views::reverse(accesses)) {
        const bool conflicts = earlier.is_write || range.is_written;
        if (conflicts && !earlier.IsBefore(clock)) {
          throw Race(earlier, origin, range);
        }
      }
    });
  }

  void Remember(const TouchedRange& range, const std::shared_ptr<const Origin>& origin, const VectorClock& clock) {
    Shadow<PastAccesses>& shadow = shadows_[range.allocation];
    if (range.is_written) {
      shadow.Set(range.begin, range.end, {{origin, true}});
      return;
    }
    shadow.ForEach(range.begin, range.end, [&](PastAccesses& accesses) {
      std::erase_if(accesses, [&](const PastAccess& old) { return !old.is_write && old.IsBefore(clock); });
      accesses.push_back({origin, false});
    });
  }

  std::mutex mutex_;
  VectorClock host_;
  std::unordered_map<const Stream*, VectorClock> streams_;
  std::unordered_map<const Event*, VectorClock> events_;
  std::unordered_map<const npukit_allocation*, Shadow<PastAccesses>> shadows_;
};

Sanitizer& sanitizer = *new Sanitizer;

}  // namespace

void EnableSanitizer(bool is_enabled) {
  stream_observers.Set(Seat::kSanitizer, sanitizer, is_enabled);
  memory_observers.Set(Seat::kSanitizer, sanitizer, is_enabled);
}

void CheckHostAccess(const std::string& op, std::span<const std::byte> bytes, bool writes) {
  if (!bytes.empty()) {
    sanitizer.CheckHost(op, HostRange(bytes.data(), bytes.size(), writes));
  }
}

}  // namespace npukit::runtime
