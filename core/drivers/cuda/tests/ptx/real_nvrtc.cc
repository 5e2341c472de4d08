#include "core/drivers/cuda/tests/ptx/real_nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <stdexcept>

namespace npukit::cuda {
namespace {

void* Find(const char* name) {
  static void* const library = dlopen(NVRTC_FOLDER "/libnvrtc.so.13", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw std::runtime_error("there is no NVRTC in " NVRTC_FOLDER);
  }
  return dlsym(library, name);
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(Find(#function))

template <class GetSize, class Get>
std::string Fetch(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 1;
  get_size(program, &size);
  std::string text(size, '\0');
  get(program, text.data());
  text.pop_back();
  return text;
}

// The greatest number that stands before `unit` in the log of ptxas.
int Greatest(const std::string& log, const std::string& unit) {
  int greatest = -1;
  for (size_t end = log.find(unit); end != std::string::npos; end = log.find(unit, end + 1)) {
    greatest = std::max(greatest, std::stoi(log.substr(log.rfind(' ', end - 1))));
  }
  if (greatest < 0) {
    throw std::runtime_error("ptxas did not count" + unit + ":\n" + log);
  }
  return greatest;
}

}  // namespace

int Compiled::Count(const std::string& text) const {
  int count = 0;
  for (size_t at = ptx.find(text); at != std::string::npos; at = ptx.find(text, at + 1)) {
    ++count;
  }
  return count;
}

Compiled CompileWithRealNvrtc(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  REAL(nvrtcCreateProgram)(&program, source.c_str(), "npukit.cu", 0, nullptr, nullptr);
  const std::string target = "--gpu-architecture=sm_" + std::to_string(architecture);
  const char* options[] = {target.c_str(), "--std=c++17", "--fmad=false", "--no-cache", "--ptxas-options=--verbose"};
  const nvrtcResult result = REAL(nvrtcCompileProgram)(program, std::size(options), options);
  const std::string log = Fetch(program, REAL(nvrtcGetProgramLogSize), REAL(nvrtcGetProgramLog));
  const std::string ptx = Fetch(program, REAL(nvrtcGetPTXSize), REAL(nvrtcGetPTX));
  REAL(nvrtcDestroyProgram)(&program);
  if (result != NVRTC_SUCCESS) {
    throw std::runtime_error(log);
  }
  return {ptx, Greatest(log, " registers"), Greatest(log, " bytes spill stores"), Greatest(log, " bytes stack frame")};
}

}  // namespace npukit::cuda
