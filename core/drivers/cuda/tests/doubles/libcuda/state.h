// What every function of the double of libcuda shares. One lock guards all of its state.
#pragma once

#include <cuda.h>

#include <functional>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>

struct CUctx_st {
  int device = 0;
  CUresult sticky_error = CUDA_SUCCESS;
  CUstream default_stream = nullptr;
  size_t allocated = 0;
  std::set<CUcontext> peers;
};

namespace npukit::cuda::doubles {

// Ends a call or a kernel. Its text is printed, unless it is empty as for an outcome that is no misuse.
struct Refusal : std::runtime_error {
  Refusal(CUresult result, const std::string& why = "") : runtime_error(why), result(result) {}
  CUresult result;
};

inline void Require(bool condition, CUresult otherwise, const char* why = "") {
  if (!condition) {
    throw Refusal(otherwise, why);
  }
}

// The variables CUDA_DOUBLE_DEVICES, CUDA_DOUBLE_CAPABILITY and so on change these.
struct Settings {
  int devices = 2;
  int capability = 90;
  int multiprocessors = 4;
  int version = 13000;
  int megabytes = 8192;
};
const Settings& TheSettings();

std::mutex& StateMutex();

// Runs a function's body with the lock held, once CUDA is initialised.
CUresult Call(const char* function, const std::function<void()>& body);
uint64_t CallsOf(const char* function);

// Null if there is none.
CUcontext ContextOfThread();
// Refuses if there is none, or a kernel has ruined it.
CUcontext CurrentContext();

// The handles of one type that are alive.
template <class Object>
class Handles {
 public:
  static Object* Add(Object* object) { return *All().insert(object).first; }
  static Object& Get(Object* handle) {
    Require(All().contains(handle), CUDA_ERROR_INVALID_HANDLE, "the handle is not alive");
    return *handle;
  }
  static void Destroy(Object* handle) {
    Forget(handle);
    delete handle;
  }
  static void Forget(Object* handle) { All().erase(&Get(handle)); }

 private:
  static std::set<Object*>& All() {
    static auto& all = *new std::set<Object*>;
    return all;
  }
};

}  // namespace npukit::cuda::doubles
