#include "core/runtime/debug/report.h"

#include "core/runtime/debug/timeline.h"

namespace npukit::runtime {
namespace {

using Clock = std::chrono::steady_clock;

struct Reporter final : StreamObserver {
  void Submitting(Stream&, const Command& command) override {
    if (command.Is<HostFallback>()) {
      fallback_start = Clock::now();
    }
  }

  void Submitted(Stream&, const Command& command, bool accepted) noexcept override {
    if (command.Is<HostFallback>() && accepted) {
      Add(report.fallbacks, {command.op.name->text, current_stack()}, Clock::now() - fallback_start);
    }
  }

  void HostWaited(const char* why, std::chrono::nanoseconds duration) override {
    Add(report.waits, {why, current_stack()}, duration);
  }

  void AddKernel(const TimedCommand& timed) {
    if (timed.kind != TimedCommand::kFallback) {
      Add(report.kernels, timed.kernel->text, std::chrono::nanoseconds(timed.end - timed.start));
    }
  }

  template <class Tallies>
  void Add(Tallies& tallies, typename Tallies::key_type key, std::chrono::nanoseconds duration) {
    const std::lock_guard lock(mutex);
    Tally& tally = tallies[std::move(key)];
    ++tally.count;
    tally.nanoseconds += duration.count();
  }

  static inline thread_local Clock::time_point fallback_start;
  std::mutex mutex;
  Report report;
  Timeline timeline{[this](const TimedCommand& timed) { AddKernel(timed); }};
};

Reporter& reporter = *new Reporter;

}  // namespace

void EnableReport(bool is_enabled) {
  stream_observers.Set(Seat::kReport, reporter, is_enabled);
  stream_observers.Set(Seat::kReportTimes, reporter.timeline, is_enabled);
}

Report CurrentReport() {
  reporter.timeline.Flush();
  const std::lock_guard lock(reporter.mutex);
  return reporter.report;
}

}  // namespace npukit::runtime
