#include "core/runtime/launch/bindings.h"

#include <algorithm>
#include <array>

#include "core/runtime/device/device.h"
#include "core/runtime/launch/handles.h"
#include "core/vm/fixed_vector.h"

namespace npukit::runtime {
namespace {

using LayoutKey =
    vm::FixedVector<int64_t, 1 + NPUKIT_MAX_RANK + NPUKIT_MAX_MAPS*(NPUKIT_MAX_RANK + 1) + NPUKIT_MAX_BUFFERS>;

// Writes all that a binding depends on besides its program, and gives a hash of both.
uint64_t WriteLayout(const Command& command, const ProgramLaunch& launch, LayoutKey& key) {
  constexpr uint64_t kAccesses = (NPUKIT_READ | NPUKIT_WRITE) + 1;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t hash = reinterpret_cast<uintptr_t>(launch.program) * kGoldenRatio;
  const auto add = [&](uint64_t word) {
    key.push_back(int64_t(word));
    hash = (hash + word) * kGoldenRatio;
  };
  add(launch.parallel_rank);
  std::ranges::for_each(launch.sizes, add);
  std::ranges::for_each(launch.maps, add);
  for (const npukit_buffer& buffer : command.buffers) {
    add((buffer.extent * NPUKIT_VECTOR_BYTES + buffer.offset % NPUKIT_VECTOR_BYTES) * kAccesses + buffer.access);
  }
  return hash;
}

std::shared_ptr<const Binding> MakeBinding(const Device& device, const Command& command, const LayoutKey& key) {
  auto binding = std::make_shared<Binding>();
  binding->program = command.As<ProgramLaunch>()->program->shared_from_this();
  binding->layout.assign(key.data(), key.data() + key.size());
  const npukit_launch layout = command.AbiLaunch();
  npukit_binding* handle = nullptr;
  const npukit_status status =
      device.bindings->bind_program(binding->program->handle.get(), &layout, &handle, &binding->traits);
  binding->refusal = RefusalIn(status, "bind a program");
  if (binding->refusal.empty()) {
    binding->handle = Own(handle, device.bindings->unbind_program);
  }
  return binding;
}

// Whether a hash has come before, roughly: it forgets all from time to time, and takes a few new ones for old.
class Sightings {
 public:
  bool Repeats(uint64_t hash) {
    const size_t bit = hash >> (64 - kHashBits);
    if (seen_[bit]) {
      return true;
    }
    if (++count_ == kMostSeen) {
      seen_.assign(seen_.size(), false);
      count_ = 0;
    }
    seen_[bit] = true;
    return false;
  }

 private:
  static constexpr int kHashBits = 16;
  static constexpr size_t kMostSeen = 4096;

  std::vector<bool> seen_ = std::vector<bool>(size_t{1} << kHashBits);
  size_t count_ = 0;
};

// The bindings that one thread used last. It is set-associative, so that a hit takes no lock and allocates nothing. A
// layout gets in only when it comes again. So those that never do displace nothing, and reuse the same warm memory.
class BindingCache {
 public:
  const Binding& Get(const Device& device, const Command& command) {
    const ProgramLaunch& launch = *command.As<ProgramLaunch>();
    LayoutKey key;
    const uint64_t hash = WriteLayout(command, launch, key);
    Set& set = sets_[hash >> (64 - kSetBits)];
    const auto matches = [&](const Entry& entry) {
      return entry.hash == hash && entry.binding && entry.binding->program.get() == launch.program &&
             std::ranges::equal(entry.binding->layout, std::span(key.data(), key.size()));
    };
    Entry* found = std::ranges::find_if(set, matches);
    if (found == set.end()) {
      found = sightings_.Repeats(hash) ? std::ranges::min_element(set, {}, &Entry::last_use) : &newcomer_;
      found->binding = MakeBinding(device, command, key);
      found->hash = hash;
    }
    found->last_use = ++uses_;
    return *found->binding;
  }

  // Until the next Get.
  void Keep(std::shared_ptr<const Binding> binding) { newcomer_.binding = std::move(binding); }

 private:
  // 2,048 in all. A training step has some hundreds.
  static constexpr int kSetBits = 9;
  static constexpr size_t kWays = 4;

  struct Entry {
    uint64_t hash = 0;
    uint64_t last_use = 0;
    std::shared_ptr<const Binding> binding;
  };
  using Set = std::array<Entry, kWays>;

  std::vector<Set> sets_{size_t{1} << kSetBits};
  Entry newcomer_;
  Sightings sightings_;
  uint64_t uses_ = 0;
};

}  // namespace

OwnedBlock Bind(Stream& stream, Command& command) {
  auto& launch = std::get<ProgramLaunch>(command.action);
  OwnedBlock workspace(nullptr, CachingAllocator::Free);
  if (!stream.device.bindings || launch.binding || !launch.program->handle) {
    return workspace;
  }
  thread_local BindingCache cache;
  launch.binding = &cache.Get(stream.device, command);
  const uint64_t size = launch.binding->traits.workspace_size;
  if (launch.binding->handle && size > 0) {
    // A wait for memory runs signal handlers, whose launches may displace it.
    std::shared_ptr<const Binding> binding = launch.binding->shared_from_this();
    workspace = AllocateOn(stream, size);
    cache.Keep(std::move(binding));
    launch.workspace = workspace->location().Buffer(size, NPUKIT_READ | NPUKIT_WRITE);
  }
  return workspace;
}

}  // namespace npukit::runtime
