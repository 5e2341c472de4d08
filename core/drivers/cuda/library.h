// NVIDIA's libraries are opened at run time, so that any version serves and an absence can be explained.
#pragma once

#include <span>
#include <string>

namespace npukit::cuda {

struct LibraryFile {
  const char* name;          // Such as "libcublasLt.so.13".
  const char* wheel_folder;  // Below site-packages/nvidia, such as "cu13/lib". Null if no wheel has it.
  int least_driver_version;  // As cuDriverGetVersion gives it, such as 13000.
};

struct LibrarySpec {
  const char* title;
  std::span<const LibraryFile> files;  // The preferred one comes first.
  const char* advice;                  // A sentence that says what to install.
  bool is_required = false;
};

// It stays loaded until the process ends.
class Library {
 public:
  // Takes a file that the process has loaded already, else one in NVIDIA's wheels, else the system's. If
  // NPUKIT_CUDA_PATH names folders, it looks in those alone. If there is none it fails with the advice. Unless the
  // library is required, that is NPUKIT_DECLINED, and the advice is also printed, once.
  Library(const LibrarySpec& spec, int driver_version);

  // Null if this version lacks it.
  template <class Function>
  void BindOptional(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(Find(symbol));
  }
  // Fails in the same way if this version lacks it.
  template <class Function>
  void Bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(Require(symbol));
  }

  const std::string& path() const { return path_; }

 private:
  void* Find(const char* symbol) const;
  void* Require(const char* symbol) const;
  [[noreturn]] void Refuse(const std::string& cause) const;

  LibrarySpec spec_;
  void* handle_ = nullptr;
  std::string path_;
};

}  // namespace npukit::cuda

// The symbol that a function's name stands for in NVIDIA's headers, such as "cuMemAlloc_v2" for cuMemAlloc.
#define NPUKIT_CUDA_SYMBOL(function) NPUKIT_CUDA_QUOTE(function)
#define NPUKIT_CUDA_QUOTE(text) #text
