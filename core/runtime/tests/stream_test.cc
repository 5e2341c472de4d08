#include <doctest/doctest.h>

#include <thread>
#include <utility>

#include "core/runtime/device/batch.h"
#include "core/runtime/device/language.h"
#include "core/runtime/device/waiting.h"
#include "core/runtime/memory/copies.h"
#include "core/runtime/tests/fixture.h"

namespace npukit::runtime {
namespace {

using namespace std::chrono_literals;

struct CommandLog final : StreamObserver {
  void Submitted(Stream&, const Command& command, bool) noexcept override { ops.push_back(command.op.name->text); }

  std::vector<std::string> ops;
};

struct CtrlC final : std::exception, Interrupted {
  void Restore() override {}
};

TEST_CASE("a fault names its op once, and the device goes on") {
  Stream& stream = Npu().stream(0);
  const OwnedBlock block = Allocate(8);
  Write(stream, *block, 3);
  Increment(stream, *block, 3);
  CHECK_THROWS_WITH(stream.Synchronize(),
                    doctest::Contains("increment on npu:0: index 3 is out of range for a dimension of size 3."));
  Increment(stream, *block);
  CHECK(Read(stream, *block) == 4);
  CHECK_THROWS_WITH_AS(Increment(stream, *block, 9, NPUKIT_FLOAT64), "npu:0 has no float64", Declined);
}

TEST_CASE("an observer sees a program's commands in order, and none of the runtime's own events") {
  Stream& stream = Npu().stream(0);
  Stream& other = Npu().stream(1);
  const OwnedBlock first = Allocate(8);
  const OwnedBlock second = Allocate(8);
  static CommandLog log;
  stream_observers.Add(Seat::kProfiler, log);
  Write(stream, *first, 1);
  stream.Sleep(10ms);
  Increment(stream, *first);
  other.Wait(stream);
  CopyOnDevice(other, second->location(), first->location(), 8);
  CHECK(Read(other, *second) == 2);
  stream_observers.Remove(Seat::kProfiler);
  CHECK(log.ops == std::vector<std::string>{"copy to device", "sleep", "increment", "record an event",
                                            "wait for an event", "copy on device", "copy to host"});
}

TEST_CASE("an interrupt comes after the submissions that belong together") {
  constexpr int kMoreThanABacklog = 5000;
  Stream& stream = Npu().stream(0);
  const OwnedBlock block = Allocate(8);
  Write(stream, *block, 0);
  Event gate(Npu());
  gate.Arm();
  stream.Wait(gate);
  const auto usual_check = std::exchange(check_interrupt, [] { throw CtrlC(); });
  const auto increment_often = [&] {
    for (int i = 0; i < kMoreThanABacklog; ++i) {
      Increment(stream, *block);
    }
  };
  CHECK_THROWS_AS(SubmitTogether(increment_often), CtrlC);
  check_interrupt = usual_check;
  gate.Signal();
  CHECK(Read(stream, *block) == kMoreThanABacklog);
}

TEST_CASE("threads share devices, streams and caches") {
  constexpr int kThreads = 4;
  constexpr int kRounds = 100;
  const auto take_turns = [](Stream& first, Stream& second, int64_t& result) {
    const OwnedBlock block = Allocate(8, first);
    Write(first, *block, 0);
    for (int round = 0; round < kRounds; ++round) {
      Allocate(1 + round * 999, first);
      Increment(first, *block, 1000 + round % 7);
      second.Wait(first);
      Increment(second, *block);
      first.Wait(second);
    }
    result = Read(first, *block);
  };
  std::vector<std::thread> threads;
  int64_t results[kThreads] = {};
  for (int i = 0; i < kThreads; ++i) {
    Device& device = Npu(i % 2);
    threads.emplace_back(take_turns, std::ref(device.NextPooledStream(i < 2)), std::ref(device.stream(0)),
                         std::ref(results[i]));
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  CHECK(std::ranges::count(results, 2 * kRounds) == kThreads);
}

}  // namespace
}  // namespace npukit::runtime
