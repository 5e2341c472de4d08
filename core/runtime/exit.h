#pragma once

namespace npukit::runtime {

// Never returns once the runtime has shut down. Only a daemon thread can be in a call by then, and if it went back
// to Python, which is gone, it would abort the process.
void ParkIfExiting();

}  // namespace npukit::runtime
