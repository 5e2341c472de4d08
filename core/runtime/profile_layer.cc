#include "core/runtime/profile_layer.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <random>
#include <unordered_map>

#include "core/runtime/delay.h"

namespace npukit::runtime {
namespace {

struct State {
  struct Stream {
    uint32_t device;
    std::minstd_rand random;
    Deadline held_until{};
  };

  npukit_driver below;
  Profile profile;
  std::mutex mutex{};
  std::unordered_map<npukit_stream*, Stream> streams{};
};

State* state;

bool Lacks(std::string_view kernel) { return std::ranges::count(state->profile.without_kernels, kernel); }

npukit_status Open(const npukit_options* given, uint32_t* out_device_count) {
  npukit_options options = *given;
  options.always_queue |= state->profile.jitter > 0;
  return state->below.open(&options, out_device_count);
}

npukit_status DescribeDevice(uint32_t device, npukit_device_info* info) {
  const npukit_status status = state->below.describe_device(device, info);
  const Profile& profile = state->profile;
  std::snprintf(info->name, sizeof info->name, "%s", profile.name.c_str());
  if (profile.memory) info->total_memory = profile.memory;
  info->largest_allocation = std::min(info->largest_allocation, info->total_memory);
  info->dtypes &= ~profile.without_dtypes;
  info->host_addressable &= profile.host_addressable;
  return status;
}

npukit_status PrepareKernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out_plan,
                            npukit_traits* out_traits) {
  if (Lacks(kernel->name)) return {NPUKIT_DECLINED, "the profile lacks this kernel"};
  return state->below.prepare_kernel(device, kernel, out_plan, out_traits);
}

npukit_status CreateStream(uint32_t device, int32_t priority, npukit_stream** out_stream) {
  const npukit_status status = state->below.create_stream(device, priority, out_stream);
  std::lock_guard lock(state->mutex);
  std::seed_seq seed{state->streams.size()};
  if (status.code == NPUKIT_OK)
    state->streams.insert_or_assign(*out_stream, State::Stream{device, std::minstd_rand(seed)});
  return status;
}

// Puts a seeded delay ahead of the work, unless the stream is being held already.
template <auto kEntry, class... Args>
npukit_status Delayed(npukit_stream* stream, Args... args) {
  std::unique_lock lock(state->mutex);
  auto& [device, random, held_until] = state->streams.at(stream);
  if (const auto now = std::chrono::steady_clock::now(); now >= held_until) {
    const std::chrono::duration<double> delay(std::uniform_real_distribution(0.0, state->profile.jitter)(random));
    const Deadline deadline = held_until = now + std::chrono::duration_cast<Deadline::duration>(delay);
    lock.unlock();
    DelayStream(state->below, device, stream, deadline);
  } else {
    lock.unlock();
  }
  return (state->below.*kEntry)(stream, args...);
}

}  // namespace

npukit_driver WithProfile(const npukit_driver& below, const Profile& profile) {
  state = new State{below, profile};
  npukit_driver layer = below;
  layer.open = Open;
  layer.describe_device = DescribeDevice;
  if (Lacks("programs")) layer.load_program = nullptr;
  if (below.prepare_kernel) layer.prepare_kernel = Lacks("*") ? nullptr : PrepareKernel;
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
