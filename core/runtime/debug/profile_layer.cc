#include "core/runtime/debug/profile_layer.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <random>
#include <unordered_map>

#include "core/runtime/debug/tables_below.h"
#include "core/runtime/device/delay.h"

namespace npukit::runtime {
namespace {

// The delays of one stream.
struct Jitter {
  uint32_t device;
  std::minstd_rand random;
  Deadline held_until{};
};

struct ProfiledDriver {
  TablesBelow below;
  Profile profile;
  std::mutex mutex{};
  std::unordered_map<npukit_stream*, Jitter> jitters{};
};

ProfiledDriver* profiled;

bool Lacks(std::string_view kernel) { return std::ranges::count(profiled->profile.without_kernels, kernel) > 0; }

npukit_status Open(const npukit_options* given, uint32_t* out_device_count) {
  npukit_options options = *given;
  if (profiled->profile.jitter > 0) {
    options.always_queue = 1;
  }
  return profiled->below.driver().open(&options, out_device_count);
}

npukit_status DescribeDevice(uint32_t device, npukit_device_info* info) {
  const npukit_status status = profiled->below.driver().describe_device(device, info);
  const Profile& profile = profiled->profile;
  std::snprintf(info->name, sizeof info->name, "%s", profile.name.c_str());
  if (profile.memory > 0) {
    info->total_memory = profile.memory;
  }
  info->largest_allocation = std::min(info->largest_allocation, info->total_memory);
  info->dtypes &= ~profile.without_dtypes;
  if (!profile.host_addressable) {
    info->host_addressable = 0;
  }
  return status;
}

npukit_status PrepareKernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out_plan,
                            npukit_traits* out_traits) {
  if (Lacks(kernel->name)) {
    return {NPUKIT_DECLINED, "the profile lacks this kernel"};
  }
  return profiled->below.driver().prepare_kernel(device, kernel, out_plan, out_traits);
}

npukit_status CreateStream(uint32_t device, int32_t priority, npukit_stream** out_stream) {
  const npukit_status status = profiled->below.driver().create_stream(device, priority, out_stream);
  if (status.code == NPUKIT_OK) {
    const std::lock_guard lock(profiled->mutex);
    std::seed_seq seed{profiled->jitters.size()};
    profiled->jitters.insert_or_assign(*out_stream, Jitter{device, std::minstd_rand(seed)});
  }
  return status;
}

// Queues a seeded delay, unless the stream is being held already.
void DelayAtRandom(npukit_stream* stream) {
  std::unique_lock lock(profiled->mutex);
  Jitter& jitter = profiled->jitters.at(stream);
  const Deadline now = std::chrono::steady_clock::now();
  if (now < jitter.held_until) {
    return;
  }
  std::uniform_real_distribution seconds(0.0, profiled->profile.jitter);
  const std::chrono::duration<double> delay(seconds(jitter.random));
  const Deadline deadline = now + std::chrono::duration_cast<Deadline::duration>(delay);
  const uint32_t device = jitter.device;
  jitter.held_until = deadline;
  lock.unlock();
  DelayStream(profiled->below.driver(), device, stream, deadline);
}

template <auto kEntry, class... Args>
npukit_status Delayed(npukit_stream* stream, Args... args) {
  DelayAtRandom(stream);
  return profiled->below.Call<kEntry>(stream, args...);
}

const void* GetProfiledExtension(const char* name) {
  TablesBelow& below = profiled->below;
  const std::string_view wanted = name;
  // A chip without programs only copies. One with memory of its own shares that with nobody.
  const bool computes = wanted == "bindings" || wanted == "fills";
  const bool has_own_memory = profiled->profile.memory > 0 || !profiled->profile.host_addressable;
  if ((computes && Lacks("programs")) || (wanted == "free_memory" && has_own_memory)) {
    return nullptr;
  }
  if (profiled->profile.jitter <= 0) {
    return below.Unchanged(name);
  }
  if (wanted == "bindings") {
    using Table = npukit_bindings;
    return below.Changed<Table>(name, [](Table& layer) { layer.launch_binding = Delayed<&Table::launch_binding>; });
  }
  if (wanted == "graphs") {
    using Table = npukit_graphs;
    return below.Changed<Table>(name, [](Table& layer) { layer.launch_graph = Delayed<&Table::launch_graph>; });
  }
  if (wanted == "fills") {
    using Table = npukit_fills;
    return below.Changed<Table>(name, [](Table& layer) { layer.fill = Delayed<&Table::fill>; });
  }
  return below.Unchanged(name);
}

}  // namespace

npukit_driver WithProfile(const npukit_driver& below, const Profile& profile) {
  profiled = new ProfiledDriver{TablesBelow(below), profile};
  npukit_driver layer = below;
  layer.open = Open;
  layer.describe_device = DescribeDevice;
  layer.get_extension = GetProfiledExtension;
  if (Lacks("programs")) {
    layer.load_program = nullptr;
  }
  if (below.prepare_kernel) {
    layer.prepare_kernel = Lacks("*") ? nullptr : PrepareKernel;
  }
  if (profile.jitter > 0) {
    layer.create_stream = CreateStream;
    layer.copy_to_device = Delayed<&npukit_driver::copy_to_device>;
    layer.copy_to_host = Delayed<&npukit_driver::copy_to_host>;
    layer.copy_on_device = Delayed<&npukit_driver::copy_on_device>;
    layer.launch_program = Delayed<&npukit_driver::launch_program>;
    layer.launch_kernel = Delayed<&npukit_driver::launch_kernel>;
  }
  return layer;
}

}  // namespace npukit::runtime
