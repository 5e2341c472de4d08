#include "core/runtime/sanitizer.h"

#include <unordered_map>

#include "core/runtime/device.h"
#include "core/runtime/language.h"
#include "core/runtime/shadow.h"
#include "core/vm/program.h"

namespace npukit::runtime {
namespace {

constexpr size_t kMostFrames = 16;  // In an error.

using Clock = std::map<const Stream*, uint64_t>;

void Merge(Clock& into, const Clock& other) {
  for (const auto& [stream, time] : other) into[stream] = std::max(into[stream], time);
}

struct Origin {
  std::string op;
  const Stream* stream;  // Null for the host.
  uint64_t time;
  CallStack stack;
};

struct Access {
  bool IsBefore(const Clock& clock) const {
    const auto found = clock.find(origin->stream);
    return found != clock.end() && found->second >= origin->time;
  }

  std::shared_ptr<const Origin> origin;
  bool writes;
  bool was_freed = false;
};

// The last write, and each stream's last read since.
using Accesses = std::vector<Access>;

// A null allocation stands for pinned memory, whose offsets are addresses.
struct Range {
  const npukit_allocation* allocation;
  uint64_t begin, end;
  bool writes;
};

Range OfHost(std::span<const std::byte> bytes, bool writes) {
  const auto begin = reinterpret_cast<uintptr_t>(bytes.data());
  return {nullptr, begin, begin + bytes.size(), writes};
}

// A compiled program's buffers reach to the ends of their storages, so its maps say more.
Range RangeOf(const vm::Instruction& access, const npukit_launch& launch) {
  const npukit_buffer& buffer = launch.buffers[access.slot];
  const int64_t* map = vm::MapOf(launch, access.map);
  int64_t first = map[0], last = map[0];
  for (int d = 0; d < launch.rank; ++d)
    (map[1 + d] < 0 ? first : last) += map[1 + d] * std::max<int64_t>(launch.sizes[d] - 1, 0);
  const auto clamped = [&](int64_t element) {
    return buffer.offset + std::clamp<int64_t>(element * vm::SizeOf(access.dtype), 0, buffer.extent);
  };
  if (vm::HasArg(access, 1)) first = 0, last = buffer.extent;
  return {buffer.allocation, clamped(first), clamped(last + 1), vm::IsWrite(access.opcode)};
}

std::vector<Range> RangesOf(const Work& work) {
  std::vector<Range> ranges = {OfHost(work.pinned, work.kind == Work::kCopyToHost)};
  if (work.program) {
    for (const vm::Instruction& instruction : vm::Instructions(*work.program)) {
      if (vm::IsAccess(instruction.opcode)) ranges.push_back(RangeOf(instruction, *work.launch));
    }
  } else {
    for (const auto& [allocation, offset, extent, access, _] : work.buffers)
      ranges.push_back({allocation, offset, offset + extent, bool(access & NPUKIT_WRITE)});
  }
  std::erase_if(ranges, [](const Range& range) { return range.begin >= range.end; });
  return ranges;
}

std::string Describe(const char* when, const Origin& origin, bool writes) {
  std::string text = std::string("\n\n") + when + origin.op + (writes ? " writes it on " : " reads it on ") +
                     (origin.stream ? origin.stream->label() : "the host");
  if (origin.stack.empty()) return text + ", from a thread with no Python stack, such as autograd's.";
  text += ":";
  for (auto frame = origin.stack.rend() - std::min(origin.stack.size(), kMostFrames); frame != origin.stack.rend();
       ++frame)
    text += "\n  File \"" + frame->function->file + "\", line " + std::to_string(frame->line) + ", in " +
            frame->function->name;
  return text;
}

Error Race(const Access& earlier, const Origin& now, const Range& range) {
  const char *what = "two streams use the same memory in no order",
             *remedy = "Make the second stream wait for the first, with second.wait_stream(first) or an event.";
  if (!now.stream) {
    what = "the host uses pinned memory while a copy of it may be pending";
    remedy = "Wait for the copy first, with stream.synchronize() or event.synchronize(), or use another buffer.";
  } else if (earlier.was_freed) {
    what = "memory was freed and reused while another stream may still need it";
    remedy =
        "Call tensor.record_stream(stream) for each stream that uses a tensor of another's, or make the streams wait "
        "for each other before the tensor is freed.";
  }
  return Error(Error::kRuntime, std::string("NPUKIT_SANITIZER found a race: ") + what + " (" +
                                    FormatSize(range.end - range.begin) + ")." +
                                    Describe("First, ", *earlier.origin, earlier.writes) +
                                    Describe("Then, ", now, range.writes) + "\n\n" + remedy);
}

class Sanitizer final : public Observer {
 public:
  void Submitting(const Work& work) override {
    const auto origin = std::make_shared<Origin>(work.op.text, &work.stream, 0, current_stack());
    const std::vector<Range> ranges = RangesOf(work);
    std::lock_guard lock(mutex_);
    Clock& clock = ClockOf(work.stream);
    for (const Range& range : ranges) Check(range, *origin, clock);
    origin->time = ++clock[&work.stream];
    for (const Range& range : ranges) {
      Shadow<Accesses>& shadow = shadows_[range.allocation];
      if (range.writes) shadow.Set(range.begin, range.end, {{origin, true}});
      if (range.writes) continue;
      shadow.ForEach(range.begin, range.end, [&](Accesses& accesses) {
        std::erase_if(accesses, [&](const Access& old) { return !old.writes && old.IsBefore(clock); });
        accesses.push_back({origin, false});
      });
    }
  }

  void CheckHost(const std::string& op, const Range& range) {
    const Origin origin = {op, nullptr, 0, current_stack()};
    std::lock_guard lock(mutex_);
    Check(range, origin, host_);
  }

  void Recorded(const Event& event, const Stream& stream) override {
    std::lock_guard lock(mutex_);
    events_[&event] = ClockOf(stream);
  }
  void Forgotten(const Event& event) override {
    std::lock_guard lock(mutex_);
    events_.erase(&event);
  }
  void Awaited(const Stream& stream, const Event& event) override {
    std::lock_guard lock(mutex_);
    Merge(streams_[&stream], events_[&event]);
  }
  void SawStream(const Stream& stream) override {
    std::lock_guard lock(mutex_);
    Merge(host_, streams_[&stream]);
  }
  void SawEvent(const Event& event) override {
    std::lock_guard lock(mutex_);
    Merge(host_, events_[&event]);
  }

  // The allocator waits for the streams that were recorded, so their accesses cannot meet the next owner's.
  void Freeing(const Block& block) override {
    const std::vector<Stream*> users = block.segment->device.allocator.UsersOf(block);
    std::lock_guard lock(mutex_);
    Clock awaited = host_;
    for (const Stream* user : users) Merge(awaited, streams_[user]);
    shadows_[block.segment->allocation].ForEach(block.offset, block.offset + block.size, [&](Accesses& accesses) {
      std::erase_if(accesses, [&](const Access& access) { return access.IsBefore(awaited); });
      for (Access& access : accesses) access.was_freed = true;
    });
  }

  void FreeingPinned(std::span<const std::byte> bytes) override {
    const Range range = OfHost(bytes, true);
    std::lock_guard lock(mutex_);
    shadows_[nullptr].Set(range.begin, range.end, {});
  }

  void SegmentRemoved(const Block& block) override {
    std::lock_guard lock(mutex_);
    shadows_.erase(block.segment->allocation);
  }

 private:
  // What the host has seen comes before whatever it submits next.
  Clock& ClockOf(const Stream& stream) {
    Merge(streams_[&stream], host_);
    return streams_[&stream];
  }

  void Check(const Range& range, const Origin& origin, const Clock& clock) {
    shadows_[range.allocation].ForEach(range.begin, range.end, [&](const Accesses& accesses) {
      for (auto earlier = accesses.rbegin(); earlier != accesses.rend(); ++earlier) {
        if ((earlier->writes || range.writes) && !earlier->IsBefore(clock)) throw Race(*earlier, origin, range);
      }
    });
  }

  std::mutex mutex_;
  Clock host_;
  std::unordered_map<const Stream*, Clock> streams_;
  std::unordered_map<const Event*, Clock> events_;
  std::unordered_map<const npukit_allocation*, Shadow<Accesses>> shadows_;
};

Sanitizer& sanitizer = *new Sanitizer;

}  // namespace

void StartSanitizer() { Watch(Seat::kSanitizer, sanitizer); }

void CheckHostAccess(const std::string& op, std::span<const std::byte> bytes, bool writes) {
  if (!bytes.empty()) sanitizer.CheckHost(op, OfHost(bytes, writes));
}

}  // namespace npukit::runtime
