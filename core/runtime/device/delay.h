#pragma once

#include "core/runtime/device/event.h"

namespace npukit::runtime {

// Holds back later work on the stream until the deadline, with an event that a timer thread signals.
void DelayStream(const npukit_driver& driver, uint32_t device, npukit_stream* stream, Deadline deadline);

// Releases every stream at once, now and from now on, and ends the thread.
void StopDelays();

}  // namespace npukit::runtime
