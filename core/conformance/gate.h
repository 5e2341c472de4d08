#pragma once

#include <atomic>
#include <thread>

#include "core/conformance/session.h"

namespace npukit::conformance {

// An armed event that another thread signals a moment later, since a driver may block in wait_event.
class Gate {
 public:
  explicit Gate(const Session& session) : event(session.NewEvent()) {
    CALL(arm_event, event.get());
    thread_ = std::jthread([this, signal = session.driver.signal_event] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      is_open = true;
      signal(event.get());
    });
  }

  const std::shared_ptr<npukit_event> event;
  std::atomic<bool> is_open{false};

 private:
  std::jthread thread_;
};

}  // namespace npukit::conformance
