#include "core/runtime/graph.h"

#include <utility>

#include "core/vm/program.h"

namespace npukit::runtime {
namespace {

// A stand-in is the mark, the number of its Randomness, and then 0 for the seed or 1 more than the offsets used.
constexpr int kOffsetBits = 28, kSerialBits = 20;
constexpr int64_t kMark = 0x7FF5, kOffsetMask = (int64_t{1} << kOffsetBits) - 1;

struct Registry {
  std::mutex mutex;
  std::map<int64_t, std::weak_ptr<Randomness>> alive;
  int64_t serial = 0;
};

Registry& registry = *new Registry;

std::shared_ptr<Randomness> BehindStandIn(int64_t number) {
  if (number >> (kOffsetBits + kSerialBits) != kMark) return nullptr;
  std::lock_guard lock(registry.mutex);
  const auto found = registry.alive.find(number & ~kOffsetMask);
  return found == registry.alive.end() ? nullptr : found->second.lock();
}

int64_t ValueOf(int64_t stand_in, const Randomness& randomness) {
  return stand_in == randomness.tag ? randomness.seed.load() : randomness.offset + (stand_in & kOffsetMask) - 1;
}

}  // namespace

std::shared_ptr<Randomness> Randomness::New() {
  const auto made = std::make_shared<Randomness>();
  std::lock_guard lock(registry.mutex);
  std::erase_if(registry.alive, [](const auto& entry) { return entry.second.expired(); });
  do {
    made->tag = (kMark << kSerialBits | registry.serial++ % (1 << kSerialBits)) << kOffsetBits;
  } while (!registry.alive.emplace(made->tag, made).second);
  return made;
}

int64_t Randomness::Resolve(int64_t number) {
  const auto randomness = BehindStandIn(number);
  return randomness ? ValueOf(number, *randomness) : number;
}

int64_t Randomness::OffsetStandIn(int64_t used) const {
  if (used > kOffsetMask / 2) throw Error(Error::kRuntime, "A graph can hold at most 2^25 random ops.");
  return tag + 1 + used;
}

uint64_t Graph::NewPool() {
  static std::atomic<uint64_t> count{0};
  return ++count;
}

Graph::Graph(Stream& stream, uint64_t pool) : device(stream.device), pool(pool) {
  Join(stream);
  device.allocator.AddGraph(pool);
}

Graph::~Graph() {
  End();
  if (!IsRunning()) return;
  try {
    std::set<const npukit_allocation*> held;
    for (const auto& [allocation, _] : held_) held.insert(allocation);
    device.allocator.DropGraph(pool, held, replaying_);
  } catch (const std::exception&) {
    // The device is lost, which the next call reports.
  }
}

void Graph::Join(Stream& stream) {
  if (&stream.device != &device)
    throw Error(Error::kRuntime, "A graph holds the work of one device, " + device.label() +
                                     ", and cannot take that of " + stream.device.label() + ".");
  std::lock_guard lock(mutex_);
  if (Graph* other = nullptr; stream.capture.compare_exchange_strong(other, this)) {
    capturing_.push_back(&stream);
  } else if (other != this) {
    throw Error(Error::kRuntime, stream.label() + " is being captured into another graph.");
  }
}

void Graph::End() {
  std::lock_guard lock(mutex_);
  for (Stream* stream : std::exchange(capturing_, {})) stream->capture = nullptr;
}

void Graph::Add(Step step) {
  std::lock_guard lock(mutex_);
  for (const npukit_buffer& buffer : step.buffers) {
    if (buffer.allocation && held_[buffer.allocation]++ == 0) device.allocator.Hold(buffer.allocation, 1);
  }
  for (size_t i = 0; i < step.scalars.size(); ++i) {
    if (auto randomness = BehindStandIn(step.scalars[i].i))
      drawn_.push_back({steps_.size(), i, randomness, step.scalars[i].i});
  }
  steps_.push_back(std::move(step));
  ++size_;
}

void Graph::MakeMovable(Location start, uint64_t size, size_t first_step) {
  std::lock_guard lock(mutex_);
  for (size_t s = first_step; s < steps_.size(); ++s) {
    for (size_t b = 0; b < steps_[s].buffers.size(); ++b) {
      npukit_buffer& buffer = steps_[s].buffers[b];
      if (!buffer.allocation || buffer.allocation != start.allocation || buffer.offset - start.offset >= size) continue;
      moved_.push_back({s, b, places_, buffer.offset - start.offset});
      buffer.allocation = nullptr;
      if (--held_[start.allocation] == 0) held_.erase(start.allocation), device.allocator.Hold(start.allocation, -1);
    }
  }
  ++places_;
}

void Graph::Replay(Stream& stream, std::span<const Location> places) {
  if (&stream.device != &device || places.size() != places_)
    throw Error(Error::kValue, "The graph was captured for " + device.label() + ", or for other tensors.");
  std::lock_guard lock(mutex_);
  replaying_.insert(&stream);
  for (const auto& [step, index, place, offset] : moved_) {
    npukit_buffer& buffer = steps_[step].buffers[index];
    buffer.allocation = places[place].allocation, buffer.offset = places[place].offset + offset;
  }
  for (const auto& [step, scalar, randomness, stand_in] : drawn_)
    steps_[step].scalars[scalar].i = ValueOf(stand_in, *randomness);
  for (const Step& step : steps_) Submit(stream, step);
}

void Graph::Submit(Stream& stream, const Step& step) {
  const auto at = [&](int i) { return Location{&device, step.buffers[i].allocation, step.buffers[i].offset}; };
  switch (step.kind) {
    case Work::kCopyToDevice: return stream.CopyToDevice(at(0), step.pinned.get(), step.buffers[0].extent);
    case Work::kCopyToHost: return stream.CopyToHost(step.pinned.get(), at(0), step.buffers[0].extent, true);
    case Work::kCopyOnDevice: return stream.CopyOnDevice(at(0), at(1), step.buffers[0].extent);
    case Work::kKernel: return device.launcher.Launch(stream, *step.op, step.plan, step.buffers, step.scalars);
    default:
      device.launcher.Launch(stream, *step.op, step.executable,
                             {sizeof(npukit_launch), step.parallel_rank, uint16_t(step.sizes.size()), 0,
                              step.sizes.data(), step.maps.data(), step.buffers.data(), step.scalars.data()});
  }
}

std::string Graph::Print() {
  std::lock_guard lock(mutex_);
  std::string text;
  for (const Step& step : steps_) {
    text += step.op->text + (step.plan ? ": " + step.plan->name->text : "") + "\n";
    if (step.executable) text += vm::Print(step.executable->program);
  }
  return text;
}

}  // namespace npukit::runtime
