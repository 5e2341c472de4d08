// The clock of DDP's logging, which warns on a device that has none. It times the host, so that it never has to wait.
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

namespace c10d {
namespace {

struct HostTimer final : Timer {
  explicit HostTimer(c10::Device) {}

  std::optional<int64_t> measureDifference(Event start, Event end) override {
    const std::optional<int64_t> first = getTimestamp(start), last = getTimestamp(end);
    return first && last && *last >= *first ? std::optional(*last - *first) : std::nullopt;
  }
};

C10_REGISTER_TYPED_CLASS(TimerRegistry, c10::kPrivateUse1, HostTimer)

}  // namespace
}  // namespace c10d
