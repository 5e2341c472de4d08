// NVRTC, which compiles CUDA C++ with no need of a GPU.
#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

#include "core/drivers/cuda/library.h"

namespace npukit::cuda {

// clang-format off
#define NPUKIT_NVRTC_FUNCTIONS(F) \
  F(Version) F(GetErrorString) F(GetNumSupportedArchs) F(GetSupportedArchs) \
  F(CreateProgram) F(DestroyProgram) F(CompileProgram) F(GetProgramLogSize) F(GetProgramLog) \
  F(GetCUBINSize) F(GetCUBIN) F(GetPTXSize) F(GetPTX)
// clang-format on

class Nvrtc {
 public:
  // What a source is compiled to.
  struct Target {
    int architecture;  // Such as 90.
    bool is_ptx;       // Otherwise it is a cubin.
  };

  // Opens a version whose binaries that driver can load. Fails, and says what to install, if there is none.
  explicit Nvrtc(int driver_version);

  // A cubin if this version knows the device, or else PTX for the newest device that it knows.
  Target TargetFor(int compute_capability) const;
  // All that a binary depends on but its source.
  std::string Identity(Target target) const;
  // Fails with the log if the source is refused.
  std::string Build(Target target, const std::string& source) const;

 private:
  struct Functions {
    // NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming): they keep NVIDIA's names.
#define NPUKIT_DECLARE(name) decltype(&nvrtc##name) name;
    NPUKIT_NVRTC_FUNCTIONS(NPUKIT_DECLARE)
#undef NPUKIT_DECLARE
    // NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)
  };

  void Check(nvrtcResult result) const;

  const Library library_;
  Functions api_{};
  std::string version_;
  std::vector<int> architectures_;
};

}  // namespace npukit::cuda
