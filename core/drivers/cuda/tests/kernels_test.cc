// Compiling and launching kernels, their faults, and graphs of them. These tests hold on a GPU too.
#include <cstring>
#include <numeric>

#include "core/drivers/cuda/graph.h"
#include "core/drivers/cuda/native.h"
#include "core/drivers/cuda/tests/rig.h"
#include "core/drivers/cuda/tests/sample_kernels.h"

namespace npukit::cuda {
namespace {

struct Term {
  char unused;
  long long factor;
  int addend;
};

void Affine(Stream& stream, const npukit_buffer& data, int factor, int addend) {
  const Geometry geometry = {.grid = {uint32_t(data.extent / sizeof(int)), 1, 1}};
  stream.LaunchWith(0, Compile(stream.device, kSource, "affine"), geometry, AddressOf(stream.device, data),
                    Term{0, factor, addend});
}

void Fail(Stream& stream, int64_t value) {
  stream.LaunchWith(0, Compile(stream.device, kSource, "fail"), {.block = {64, 1, 1}}, stream.fault_record(), value);
}

Integers Counting(size_t size) {
  Integers values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEST_CASE("a block sums through shuffles, shared memory and an atomic") {
  Rig rig;
  const Kernel sum = Compile(rig.device, kSource, "sum");
  CHECK(sum.most_threads == 128);
  const npukit_buffer total = rig.Upload(Integers{0});
  rig.stream.LaunchWith(0, sum, {.grid = {5, 1, 1}, .block = {128, 1, 1}}, rig.At(rig.Upload(Counting(640))),
                        rig.At(total));
  CHECK(rig.Read<int>(total) == Integers{639 * 320});
}

TEST_CASE("a kernel may have more than 48 KiB of dynamic shared memory") {
  constexpr int kCount = 15000;
  Rig rig;
  Integers values = Counting(kCount);
  const npukit_buffer data = rig.Upload(values);
  rig.stream.LaunchWith(0, Compile(rig.device, kSource, "reverse"),
                        {.block = {1024, 1, 1}, .shared_bytes = kCount * sizeof(int)}, rig.At(data), kCount);
  std::ranges::reverse(values);
  CHECK(rig.Read<int>(data) == values);
}

TEST_CASE("the lanes of a warp exchange values") {
  Rig rig;
  const npukit_buffer out = rig.Upload(Integers(6 * 32));
  rig.stream.LaunchWith(0, Compile(rig.device, kSource, "lanes"), {.block = {8, 4, 1}}, rig.At(out));
  const Integers all = rig.Read<int>(out);
  const auto of_lane = [&](int lane) { return Integers(&all[6 * lane], &all[6 * lane + 6]); };
  CHECK(of_lane(1) == Integers{3, 1, 3, 31, 0xF, 1});
  CHECK(of_lane(14) == Integers{11, 12, 14, 31, 0xF000, 1});
  CHECK(of_lane(17) == Integers{19, 17, 19, 31, 0xF0000, 30});
}

TEST_CASE("a product and a sum are rounded apart") {
  Rig rig;
  const npukit_buffer x = rig.Upload(std::vector{1 + 0x1p-12F, 1 + 0x1p-11F});
  rig.stream.LaunchWith(0, Compile(rig.device, kSource, "unfused"), {}, rig.At(x));
  CHECK(rig.Read<float>(x)[0] == 0);
}

TEST_CASE("bad source, a wrong name and a block that is too large are refused") {
  Rig rig;
  const auto [code, log] = FailureOf([&] { Compile(rig.device, "\n__global__ void f() { no_such_thing(); }", "f"); });
  CHECK(code == NPUKIT_INVALID);
  CHECK(log.find("no_such_thing") != std::string::npos);
  CHECK_THROWS_WITH(Compile(rig.device, kSource, "absent"), doctest::Contains("find the kernel absent"));
  const CUdeviceptr none = 0;
  CHECK_THROWS_WITH(rig.stream.LaunchWith(0, Compile(rig.device, kSource, "sum"), {.block = {256, 1, 1}}, none, none),
                    doctest::Contains("launch a kernel"));
}

TEST_CASE("a stream that waits for the host keeps its launches, and blocks nothing else") {
  Rig rig;
  const npukit_buffer data = rig.Upload(Integers{1, 2});
  const auto gate = rig.Hold();
  Affine(rig.stream, data, 10, 1);
  Affine(rig.stream, data, 2, 0);
  {
    const DeviceMemory freed_meanwhile(rig.device, 64);
  }
  CHECK(!rig.stream.IsIdle());
  gate->Release();
  CHECK(rig.Read<int>(data) == Integers{22, 42});
  CHECK(rig.stream.IsIdle());
}

TEST_CASE("a launch that fails in the backlog becomes a fault") {
  Rig rig;
  const auto gate = rig.Hold();
  rig.stream.Submit(5, [](CUstream) { throw Failure(NPUKIT_OUT_OF_MEMORY, "none left"); });
  gate->Release();
  rig.stream.Synchronize();
  const npukit_fault fault = rig.activity.TakeFault();
  CHECK(std::tuple(fault.kind, fault.launch_id, fault.value) ==
        std::tuple(NPUKIT_FAULT_FAILED, 5, NPUKIT_OUT_OF_MEMORY));
}

TEST_CASE("the first fault is taken once, whatever its value") {
  Rig rig;
  // The second is what the driver marks an unwritten field with.
  for (const int64_t value : {int64_t{0}, int64_t{-0x5A17'C3E9'6B2D'F481}, int64_t{-1}}) {
    Fail(rig.stream, value);
    Fail(rig.stream, 99);
    rig.stream.Synchronize();
    const npukit_fault fault = rig.activity.TakeFault();
    CHECK(std::tuple(fault.kind, fault.launch_id, fault.value, fault.limit) == std::tuple(1, 7, value, 3));
    CHECK(rig.activity.TakeFault().kind == NPUKIT_NO_FAULT);
  }
}

TEST_CASE("a fault outlives its stream") {
  Rig rig;
  {
    Stream other(rig.device, rig.activity.faults, -1);
    Fail(other, 4);
    other.Synchronize();
  }
  CHECK(rig.activity.TakeFault().value == 4);
}

TEST_CASE("an upload that is longer than the ring has been read when it returns") {
  Rig rig;
  const Integers expected = Counting(5'000'001);
  Integers source = expected;
  const npukit_buffer data = rig.Upload(source);
  std::ranges::fill(source, 0);
  CHECK(rig.Read<int>(data) == expected);
}

TEST_CASE("a retired object lives until the work before it has finished") {
  Rig rig;
  auto object = std::make_shared<int>();
  const std::weak_ptr<int> watched = object;
  const auto gate = rig.Hold();
  rig.activity.Retire(std::move(object));
  CHECK(!watched.expired());
  gate->Release();
  rig.stream.Synchronize();
  rig.activity.Sweep();
  CHECK(watched.expired());
}

TEST_CASE("times keep their order, whichever is asked for first") {
  Rig rig;
  std::vector<std::shared_ptr<Moment>> moments;
  for (int i = 0; i < 3; ++i) {
    moments.push_back(rig.stream.Mark(/*is_timed=*/true));
    moments.back()->Await();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  const uint64_t middle = rig.activity.clock.TimeOf(moments[1]);
  CHECK(rig.activity.clock.TimeOf(moments[0]) + 4'000'000 < middle);
  CHECK(rig.activity.clock.TimeOf(moments[2]) > middle + 4'000'000);
}

TEST_CASE("the caller's context is left as it was") {
  Rig rig;
  const auto current = [] {
    CUcontext context = nullptr;
    Check(cu.CtxGetCurrent(&context), "ask");
    return context;
  };
  rig.Read<int>(rig.Upload(Integers{1}));
  CHECK(current() == nullptr);
  const ContextScope scope(rig.device);
  rig.Read<int>(rig.Upload(Integers{1}));
  CHECK(current() == rig.device.context());
}

TEST_CASE("memory and streams are shared with other software") {
  Rig rig;
  const npukit_buffer data = rig.Upload(Counting(100));
  const auto imported = ImportMemory(rig.device, rig.At(data) + 260, 8);
  CHECK(imported->address == rig.At(data) + 256);
  const npukit_buffer part = {imported.get(), 4, 8, NPUKIT_READ | NPUKIT_WRITE, 0};
  Stream native(rig.device, rig.activity.faults, 0);
  const auto handle = reinterpret_cast<uint64_t>(native.handle());
  Affine(rig.stream, part, 2, 0);
  MakeNativeWait(rig.stream, handle);
  Affine(native, part, 1, 1);
  WaitForNative(rig.stream, handle);
  CHECK(rig.Read<int>(part) == Integers{131, 133});
  const int on_host = 0;
  CHECK_THROWS_WITH(ImportMemory(rig.device, CUdeviceptr(&on_host), 4), doctest::Contains("are not memory of CUDA"));
}

// A command of these tests' own: `count` launches of `affine` on its buffer. A negative count waits, which no graph
// can.
struct Step {
  npukit_command command() {
    launch = {sizeof launch, 3, 0, &data, scalars, {}};
    return {0, 0, nullptr, nullptr, &launch};
  }

  static void Submit(Stream& stream, const npukit_command& command) {
    const npukit_scalar* scalars = command.launch->scalars;
    if (scalars[0].i < 0) {
      stream.Synchronize();
    }
    for (int64_t i = 0; i < scalars[0].i; ++i) {
      Affine(stream, command.launch->buffers[0], scalars[1].i, scalars[2].i);
    }
  }

  npukit_buffer data;
  npukit_scalar scalars[3];  // The count, the factor and the addend.
  npukit_kernel_launch launch{};
};

TEST_CASE("an update of a graph changes only later launches") {
  Rig rig;
  const npukit_buffer data = rig.Upload(Integers{0});
  Step steps[] = {{data, {{2}, {1}, {1}}}, {data, {{1}, {10}, {0}}}};
  const npukit_command commands[] = {steps[0].command(), steps[1].command()};
  const uint32_t first[] = {0};
  Graph graph(rig.activity, Step::Submit, commands);
  CHECK(rig.Read<int>(data) == Integers{0});
  std::shared_ptr<Moment> gate = std::make_shared<Moment>();
  SUBCASE("in place") { steps[0].scalars[2].i = 3; }
  SUBCASE("with another number of kernels") { steps[0].scalars[0].i = 6; }
  SUBCASE("behind a wait for the host") {
    gate = rig.Hold();
    steps[0].scalars[2].i = 3;
  }
  graph.Launch(rig.stream);
  graph.Update(commands, first);
  graph.Launch(rig.stream);
  gate->Release();
  CHECK(rig.Read<int>(data) == Integers{260});
}

TEST_CASE("a graph that is destroyed still runs its queued launch") {
  Rig rig;
  Step step = {rig.Upload(Integers{1}), {{1}, {2}, {3}}};
  const npukit_command commands[] = {step.command()};
  const auto gate = rig.Hold();
  Graph(rig.activity, Step::Submit, commands).Launch(rig.stream);
  gate->Release();
  CHECK(rig.Read<int>(step.data) == Integers{5});
}

TEST_CASE("work that cannot be captured is declined") {
  Rig rig;
  Step step = {rig.Upload(Integers{1}), {{-1}, {0}, {0}}};
  const npukit_command commands[] = {step.command()};
  CHECK(FailureOf([&] { const Graph graph(rig.activity, Step::Submit, commands); }).first == NPUKIT_DECLINED);
  CHECK(rig.Read<int>(step.data) == Integers{1});
}

}  // namespace
}  // namespace npukit::cuda
