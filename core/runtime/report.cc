#include "core/runtime/report.h"

#include "core/runtime/timeline.h"

namespace npukit::runtime {
namespace {

using Clock = std::chrono::steady_clock;

struct Reporter final : Observer {
  void Submitting(const Work& work) override {
    if (work.kind == Work::kFallback) fallback_start = Clock::now();
  }

  void Submitted(const Work& work, bool accepted) noexcept override {
    if (work.kind == Work::kFallback && accepted)
      Add(report.fallbacks, {work.op.text, current_stack()}, Clock::now() - fallback_start);
  }

  void HostWaited(const char* why, std::chrono::nanoseconds duration) override {
    Add(report.waits, {why, current_stack()}, duration);
  }

  template <class Tallies>
  void Add(Tallies& tallies, typename Tallies::key_type key, std::chrono::nanoseconds duration) {
    std::lock_guard lock(mutex);
    Tally& tally = tallies[std::move(key)];
    ++tally.count, tally.nanoseconds += duration.count();
  }

  static inline thread_local Clock::time_point fallback_start;
  std::mutex mutex;
  Report report;
  Timeline timeline{[this](const Span& span) {
    if (span.kind != Work::kFallback)
      Add(report.kernels, span.kernel->text, std::chrono::nanoseconds(span.end - span.start));
  }};
};

Reporter& reporter = *new Reporter;

}  // namespace

void StartReport() { Watch(Seat::kReport, reporter), Watch(Seat::kReportTimes, reporter.timeline); }

Report CurrentReport() {
  reporter.timeline.Flush();
  std::lock_guard lock(reporter.mutex);
  return reporter.report;
}

}  // namespace npukit::runtime
