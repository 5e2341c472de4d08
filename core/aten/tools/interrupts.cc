// Python runs signal handlers in its main thread alone. So that thread runs them while it waits. During a backward pass
// it sleeps inside torch instead, and an autograd thread that waits has to notice Ctrl-C for it, and give up.
#include "core/aten/tools/interrupts.h"

#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "core/runtime/device/language.h"
#include "core/runtime/device/waiting.h"

namespace py = pybind11;

namespace npukit::aten {
namespace {

// What a signal handler raised.
struct HandlerError final : py::error_already_set, runtime::Interrupted {
  void Restore() override { restore(); }
};

// It wakes the main thread, whose handler then raises KeyboardInterrupt in its place.
struct AbandonedBackward final : std::runtime_error, runtime::Interrupted {
  AbandonedBackward() : runtime_error("Ctrl-C ended the backward pass, which was waiting for npu.") {}
  void Restore() override { PyErr_SetString(PyExc_RuntimeError, what()); }
};

// False from the start of finalisation.
bool PythonIsRunning() { return Py_IsInitialized() != 0; }

bool IsMainThread() { return syscall(SYS_gettid) == getpid(); }

bool IsAutogradThread() {
  thread_local const bool is_autograds = [] {
    char name[16] = {};
    pthread_getname_np(pthread_self(), name, sizeof name);
    return std::string_view(name).starts_with("pt_autograd");
  }();
  return is_autograds;
}

// While one lives, SIGINT is counted on its way to the handler that is installed.
class CtrlCWatch {
 public:
  CtrlCWatch() : outer_(std::exchange(current, this)) {
    const std::lock_guard lock(mutex_);
    if (watches_++ > 0) {
      return;
    }
    sigaction(SIGINT, nullptr, &installed_);
    const bool is_a_plain_function =
        !(installed_.sa_flags & SA_SIGINFO) && installed_.sa_handler != SIG_DFL && installed_.sa_handler != SIG_IGN;
    if (!is_a_plain_function) {
      return;
    }
    struct sigaction counting = installed_;
    counting.sa_handler = Count;
    sigaction(SIGINT, &counting, nullptr);
  }
  CtrlCWatch(const CtrlCWatch&) = delete;

  ~CtrlCWatch() {
    current = outer_;
    const std::lock_guard lock(mutex_);
    if (--watches_ > 0) {
      return;
    }
    struct sigaction now;
    sigaction(SIGINT, nullptr, &now);
    if (now.sa_handler == Count) {
      sigaction(SIGINT, &installed_, nullptr);
    }
  }

  // Since the last call.
  bool WasPressed() {
    const int presses = presses_;
    return std::exchange(seen_, presses) != presses;
  }

  static inline thread_local CtrlCWatch* current = nullptr;

 private:
  static void Count(int signal) {
    installed_.sa_handler(signal);
    ++presses_;
  }

  static inline std::mutex mutex_;
  static inline int watches_ = 0;
  static inline struct sigaction installed_;
  static inline std::atomic<int> presses_{0};
  CtrlCWatch* const outer_;
  int seen_ = presses_;
};

void RunSignalHandlers() {
  // The op that is waiting has turned autograd off for this thread, and a handler may run ops of its own.
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  if (!c10::InferenceMode::is_enabled()) {
    keys.excluded_ = keys.excluded_ - c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  }
  const c10::impl::ForceDispatchKeyGuard outside_the_op(keys);
  const py::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) {
    throw HandlerError();
  }
}

void CheckInterrupt() {
  if (!PythonIsRunning()) {
    return;
  }
  if (CtrlCWatch::current && CtrlCWatch::current->WasPressed()) {
    const py::gil_scoped_acquire locked;
    if (py::module_::import("npukit._interrupts").attr("ends_backward")().cast<bool>()) {
      throw AbandonedBackward();
    }
  } else if (IsMainThread()) {
    RunSignalHandlers();
  }
}

// Not with a guard: taking the GIL ends a daemon thread once Python is exiting, which a destructor would make an abort.
void RunWithoutGil(const std::function<void()>& call) {
  if (!PythonIsRunning() || !PyGILState_Check()) {
    return call();
  }
  PyThreadState* state = PyEval_SaveThread();
  try {
    call();
  } catch (const std::exception&) {
    PyEval_RestoreThread(state);
    throw;
  }
  PyEval_RestoreThread(state);
}

void RunBlocking(const std::function<void()>& call) {
  if (!IsAutogradThread()) {
    return RunWithoutGil(call);
  }
  const CtrlCWatch watch;
  RunWithoutGil(call);
  runtime::CheckInterrupt();  // The runtime's, which lets submissions that belong together finish.
}

}  // namespace

void MakeWaitsInterruptible() {
  runtime::run_blocking = RunBlocking;
  runtime::check_interrupt = CheckInterrupt;
  runtime::works_for_another_thread = IsAutogradThread;
}

}  // namespace npukit::aten
