// The pool, and the queue of a stream.
#include <doctest/doctest.h>

#include <algorithm>

#include "core/drivers/host/pool.h"
#include "core/drivers/host/stream.h"

namespace npukit::host {
namespace {

TEST_CASE("the pool runs each chunk once, for several callers at a time") {
  Pool pool(4);
  std::vector<int> counts[3];
  std::vector<std::thread> callers;
  for (auto& count : counts) {
    count.resize(50);
    callers.emplace_back([&] {
      for (int round = 0; round < 300; ++round) pool.Run(50, [&](int64_t i) { ++count[i]; });
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const auto& count : counts) CHECK(std::ranges::count(count, 300) == 50);
  CHECK_THROWS_WITH(pool.Run(50,
                             [](int64_t i) {
                               if (i == 31) throw std::runtime_error("chunk 31");
                             }),
                    "chunk 31");
}

TEST_CASE("a stream keeps its order under a long queue") {
  Timeline timeline;
  Stream stream(timeline);
  int count = 0, in_order = 0;
  stream.Enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
  for (int i = 0; i < 10000; ++i) stream.Enqueue([&, i] { in_order += count++ == i; });
  const auto end = std::make_shared<Moment>();
  stream.Mark(end);
  CHECK((timeline.Await(*end) && in_order == 10000));
}

}  // namespace
}  // namespace npukit::host
