// That the doubles catch mistakes, and what only they can show of the driver.
#include "core/drivers/cuda/graph.h"
#include "core/drivers/cuda/tests/doubles/hooks.h"
#include "core/drivers/cuda/tests/rig.h"

namespace npukit::cuda {
namespace {

constexpr char kMistakes[] = R"(
extern "C" __global__ void misaligned(int* data) { *(uint4*)(data + 1) = make_uint4(1, 2, 3, 4); }
extern "C" __global__ void out_of_bounds(int* data) { data[64 + threadIdx.x] = 0; }
extern "C" __global__ void partial_barrier(int*) { if (threadIdx.x < 63) __syncthreads(); }
extern "C" __global__ void two_barriers(int*) {
  if (threadIdx.x < 32) __syncthreads();
  else __syncthreads();
}
extern "C" __global__ void partial_shuffle(int* data) { if (threadIdx.x != 5) *data = __shfl_sync(~0u, 1, 0); }
extern "C" __global__ void no_barrier(int* data) {
  __shared__ int kept[64];
  kept[threadIdx.x] = 1;
  data[threadIdx.x] = kept[63 - threadIdx.x];
}
)";

void LaunchMistake(Rig& rig, const char* name, const npukit_buffer& data) {
  rig.stream.LaunchWith(0, Compile(rig.device, kMistakes, name), {.block = {64, 1, 1}}, rig.At(data));
}

TEST_CASE("a kernel's mistake loses its device, and no other") {
  const std::pair<const char*, const char*> mistakes[] = {
      {"misaligned", "CUDA_ERROR_MISALIGNED_ADDRESS"},
#ifndef __SANITIZE_THREAD__  // Its wrapper of a signal's handler has to be returned to.
      {"out_of_bounds", "CUDA_ERROR_ILLEGAL_ADDRESS"},
#endif
      {"partial_barrier", "CUDA_ERROR_LAUNCH_FAILED"}, {"two_barriers", "CUDA_ERROR_LAUNCH_FAILED"},
      {"partial_shuffle", "CUDA_ERROR_LAUNCH_FAILED"},
  };
  uint32_t device = 1;
  for (const auto& [kernel, error] : mistakes) {
    Rig rig(device++);
    LaunchMistake(rig, kernel, rig.Upload(Integers(64)));
    const auto [code, message] = FailureOf([&] { rig.stream.Synchronize(); });
    CHECK(code == NPUKIT_DEVICE_LOST);
    CHECK_MESSAGE(message.ends_with(error), message);
    CHECK(FailureOf([&] { rig.Upload(Integers(1)); }).first == NPUKIT_DEVICE_LOST);
  }
  Rig rig;
  CHECK(rig.Read<int>(rig.Upload(Integers{3})) == Integers{3});
}

TEST_CASE("a missing barrier gives a wrong result") {
  Rig rig;
  const npukit_buffer data = rig.Upload(Integers(64));
  LaunchMistake(rig, "no_barrier", data);
  CHECK(std::ranges::count(rig.Read<int>(data), 1) == 32);
}

TEST_CASE("a missing wait gives a wrong order") {
  Rig rig;
  Stream other(rig.device, rig.activity.faults, 0);
  const ContextScope scope(rig.device);
  std::atomic<bool> may_start = false;
  Integers order;
  doubles::Enqueue(rig.stream.handle(), [&] { may_start.wait(false); });
  doubles::Enqueue(rig.stream.handle(), [&] { order.push_back(1); });
  doubles::Enqueue(other.handle(), [&] { order.push_back(2); });
  may_start = true;
  may_start.notify_one();
  rig.stream.Synchronize();
  other.Synchronize();
  CHECK(order == Integers{2, 1});
}

TEST_CASE("the host's memory and the device's are not taken for each other") {
  Rig rig;
  const CUdeviceptr address = rig.At(rig.Upload(Integers{1}));
  int value = 0;
  CHECK(cu.MemcpyHtoDAsync(address, &value, 4, rig.stream.handle()) == CUDA_ERROR_INVALID_CONTEXT);
  const ContextScope scope(rig.device);
  CHECK(cu.MemcpyHtoDAsync(CUdeviceptr(&value), &value, 4, rig.stream.handle()) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cu.MemcpyDtoHAsync(reinterpret_cast<void*>(address), address, 4, nullptr) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cu.MemsetD8Async(address, 0, 9, rig.stream.handle()) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("looking for a fault makes no call of CUDA") {
  Rig rig;
  const uint64_t before = doubles::CountCalls("cuCtxGetCurrent");
  CHECK(before > 0);
  CHECK(rig.activity.TakeFault().kind == NPUKIT_NO_FAULT);
  CHECK(doubles::CountCalls("cuCtxGetCurrent") == before);
}

TEST_CASE("an update captures only what has changed, and does not instantiate the graph again") {
  Rig rig;
  const npukit_buffer places[] = {rig.Upload(Integers{0}), rig.Upload(Integers{0}), rig.Upload(Integers{0})};
  const npukit_buffer copied = rig.Upload(Integers{0});
  npukit_buffer buffers[] = {places[0], copied};
  const npukit_kernel_launch launch = {sizeof launch, 0, 0, buffers, nullptr, {}};
  const std::vector<npukit_command> commands(5, {0, 0, nullptr, nullptr, &launch});
  const auto submit = [](Stream& stream, const npukit_command& command) {
    const npukit_buffer* given = command.launch->buffers;
    Fill(stream, given[0], 20, 4);
    auto* value = static_cast<int*>(PointerOf(stream.device, given[0]));
    stream.Submit(0, [value](CUstream handle) { doubles::Enqueue(handle, [value] { ++*value; }); });
    Copy(stream, given[1], given[0]);
  };
  Graph graph(rig.activity, submit, commands);
  const uint64_t instances = doubles::CountCalls("cuGraphInstantiateWithFlags");
  const uint64_t fills = doubles::CountCalls("cuMemsetD32Async");
  buffers[0] = places[1];
  buffers[1] = places[2];
  const uint32_t changed[] = {1, 3};
  graph.Update(commands.data(), changed);
  CHECK(doubles::CountCalls("cuGraphInstantiateWithFlags") == instances);
  CHECK(doubles::CountCalls("cuMemsetD32Async") == fills + 2);
  graph.Launch(rig.stream);
  for (const npukit_buffer& place : {places[0], places[1], places[2], copied}) {
    CHECK(rig.Read<int>(place) == Integers{21});
  }
}

TEST_CASE("a graph whose nodes change at every update is declined") {
  Rig rig;
  const npukit_buffer place = rig.Upload(Integers{0});
  npukit_scalar fills = {.i = 1};
  const npukit_kernel_launch launch = {sizeof launch, 1, 0, &place, &fills, {}};
  const std::vector<npukit_command> commands = {{0, 0, nullptr, nullptr, &launch}};
  const auto submit = [](Stream& stream, const npukit_command& command) {
    for (int64_t i = 0; i < command.launch->scalars[0].i; ++i) {
      Fill(stream, command.launch->buffers[0], i, 4);
    }
  };
  Graph graph(rig.activity, submit, commands);
  const uint32_t changed[] = {0};
  for (fills.i = 2; fills.i <= 5; ++fills.i) {
    graph.Update(commands.data(), changed);
  }
  graph.Launch(rig.stream);
  CHECK(rig.Read<int>(place) == Integers{4});
  CHECK_THROWS_WITH(graph.Update(commands.data(), changed), doctest::Contains("in place"));
}

}  // namespace
}  // namespace npukit::cuda
