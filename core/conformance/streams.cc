// The order of streams and events, and calls from several threads.
#include <atomic>
#include <future>
#include <thread>

#include "core/conformance/checks.h"
#include "core/conformance/gate.h"

namespace npukit::conformance {
namespace {

using namespace std::chrono_literals;

void WriteNumber(const Session& session, npukit_stream* stream, npukit_allocation* allocation, int value) {
  CALL(copy_to_device, stream, allocation, 0, &value, sizeof value, 0);
}

int Read(const Session& session, npukit_stream* stream, npukit_allocation* allocation) {
  int value = 0;
  CALL(copy_to_host, stream, &value, allocation, 0, sizeof value);
  CALL(synchronize_stream, stream);
  return value;
}

bool HasHappened(const Session& session, npukit_event* event) {
  int32_t done;
  CALL(query_event, event, &done);
  return done;
}

bool IsIdle(const Session& session, npukit_stream* stream) {
  int32_t done;
  CALL(query_stream, stream, &done);
  return done;
}

void Order(const Session& session) {
  constexpr uint64_t kHalf = 1 << 20;
  const auto memory = session.Allocate(2 * kHalf);
  const auto stream = session.NewStream();
  for (int round = 0; round < 8; ++round) {
    for (int i = 0; i <= 600; ++i) WriteNumber(session, stream.get(), memory.get(), round + i);
    CALL(copy_on_device, stream.get(), memory.get(), kHalf, memory.get(), 0, kHalf);
    WriteNumber(session, stream.get(), memory.get(), -1);
    CALL(copy_on_device, stream.get(), memory.get(), 0, memory.get(), kHalf, sizeof(int));
    if (round % 7 == 0)
      Expect(Read(session, stream.get(), memory.get()) == round + 600, "a stream's copies ran out of order");
  }
}

void PageableSource(Session& session) {
  for (const size_t size : {4, 4 << 20}) {
    Bytes source = Pattern(size, 0);
    const auto memory = session.Allocate(size);
    const Gate gate(session);
    CALL(wait_event, session.stream.get(), gate.event.get());
    CALL(copy_to_device, session.stream.get(), memory.get(), 0, source.data(), size, 0);
    std::ranges::fill(source, std::byte{0});
    Expect(session.Download(memory.get(), size) == Pattern(size, 0),
           "copy_to_device read pageable memory after it had returned");
  }
}

void Queries(Session& session) {
  npukit_stream* stream = session.stream.get();
  const auto event = session.NewEvent();
  Expect(HasHappened(session, event.get()), "a new event has not happened");
  CALL(synchronize_event, event.get());
  CALL(wait_event, stream, event.get());
  const Gate gate(session);
  Expect(!HasHappened(session, gate.event.get()) || gate.is_open, "an armed event happened before its signal");
  CALL(wait_event, stream, gate.event.get());
  CALL(record_event, stream, event.get());
  Expect(!HasHappened(session, event.get()) || gate.is_open, "an event happened while its stream had to wait");
  // Nothing else prompts the driver to start on the work.
  while (!IsIdle(session, stream)) std::this_thread::sleep_for(1ms);
  Expect(gate.is_open, "query_stream says that a stream is done while it has to wait");
  Expect(HasHappened(session, event.get()), "an event has not happened, though its stream is done");
}

void HostWaits(Session& session) {
  const Gate gate(session);
  CALL(synchronize_event, gate.event.get());
  Expect(gate.is_open, "synchronize_event returned before the signal");
  const Gate next(session);
  CALL(wait_event, session.stream.get(), next.event.get());
  CALL(synchronize_stream, session.stream.get());
  Expect(next.is_open, "synchronize_stream returned while the stream had to wait");
}

void AcrossStreams(Session& session) {
  for (const bool reuses : {false, true}) {
    const auto memory = session.Upload(Bytes(sizeof(int)));
    const Gate gate(session);
    const auto writer = session.NewStream(), idle = session.NewStream();
    auto written = session.NewEvent();
    CALL(wait_event, writer.get(), gate.event.get());
    WriteNumber(session, writer.get(), memory.get(), 42);
    CALL(record_event, writer.get(), written.get());
    CALL(wait_event, session.stream.get(), written.get());
    reuses ? CALL(record_event, idle.get(), written.get()) : written.reset();
    Expect(
        Read(session, session.stream.get(), memory.get()) == 42,
        std::string("a stream did not wait for an event, which was then ") + (reuses ? "recorded again" : "destroyed"));
  }
}

void Times(Session& session) {
  const auto start = session.NewEvent(), end = session.NewEvent();
  const auto before = std::chrono::steady_clock::now();
  for (const auto& event : {start, end}) {
    CALL(record_event, session.stream.get(), event.get());
    CALL(synchronize_event, event.get());
    std::this_thread::sleep_for(20ms);
  }
  uint64_t first, last;
  CALL(event_time, start.get(), &first);
  CALL(event_time, end.get(), &last);
  const std::chrono::nanoseconds elapsed(last - first);
  Expect(elapsed > 18ms && elapsed < std::chrono::steady_clock::now() - before,
         "events that were 20 ms apart have times that differ by " + std::to_string(elapsed.count()) + " ns");
}

void InThreads(const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads;
  for (int i = 0; i < 4; ++i) threads.push_back(std::async(std::launch::async, work, i));
  for (auto& thread : threads) thread.get();
}

void SharedStream(Session& session) {
  InThreads([&](int thread) {
    for (int i = 0; i < 100; ++i) {
      const auto memory = session.Allocate(1000);
      const auto event = session.NewEvent();
      WriteNumber(session, session.stream.get(), memory.get(), 4 * i + thread);
      CALL(record_event, session.stream.get(), event.get());
      CALL(synchronize_event, event.get());
      Expect(Read(session, session.stream.get(), memory.get()) == 4 * i + thread,
             "threads that share a stream got each other's values");
    }
  });
}

void Closing(Session& session) {
  npukit_event* never;
  CALL(create_event, 0, &never);
  CALL(arm_event, never);
  auto waiter = std::async(std::launch::async, [&] { return session.driver.synchronize_event(never).code; });
  std::this_thread::sleep_for(50ms);
  new std::shared_ptr(session.stream);  // As at an exit, handles stay alive.
  session.options.announce("close, while a thread waits for an event");
  session.driver.close();
  ExpectCode(NPUKIT_DEVICE_LOST, {waiter.get(), nullptr}, "a wait that close ended");
}

}  // namespace

void AddStreamChecks(Checks& checks) {
  checks.insert(checks.end(),
                {{"streams.order", 0, Order},
                 {"streams.pageable_source", 0, PageableSource},
                 {"events.queries", 0, Queries},
                 {"events.host_waits", 0, HostWaits},
                 {"events.across_streams", 0, AcrossStreams},
                 {"events.times", 0, Times},
                 {"threads.own_streams", 0, [](Session& session) { InThreads([&](int) { Order(session); }); }},
                 {"threads.shared_stream", 0, SharedStream}});
}

void AddClosingCheck(Checks& checks) { checks.push_back({"exit.close", 0, Closing}); }

}  // namespace npukit::conformance
