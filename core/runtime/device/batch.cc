#include "core/runtime/device/batch.h"

#include <algorithm>

#include "core/runtime/device/stream.h"

namespace npukit::runtime {
namespace {

thread_local Batch* current_batch = nullptr;

}  // namespace

void SubmitTogether(const std::function<void()>& submit) {
  if (current_batch) {
    submit();
    return;
  }
  Batch batch;
  current_batch = &batch;
  try {
    submit();
  } catch (...) {
    current_batch = nullptr;
    throw;
  }
  current_batch = nullptr;
  for (const auto& [stream, until_idle] : batch.postponed_) {
    stream->HoldBack(until_idle);
  }
}

Batch* Batch::Current() { return current_batch; }

void Batch::Postpone(Stream& stream, bool until_idle) {
  const auto found = std::ranges::find(postponed_, &stream, &Postponed::stream);
  if (found == postponed_.end()) {
    postponed_.push_back({&stream, until_idle});
  } else if (until_idle) {
    found->until_idle = true;
  }
}

}  // namespace npukit::runtime
