#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace npukit::runtime {

// Lets other Python threads run while it lives.
//
// Once Python is exiting, taking the GIL back ends a daemon thread by unwinding its stack, which aborts the process if
// it happens in a destructor, as in pybind11's and nanobind's guards. This one stops the thread there instead, as
// Python 3.14 does.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  ~GilRelease() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      while (true) {
        pause();
      }
    }
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

}  // namespace npukit::runtime
