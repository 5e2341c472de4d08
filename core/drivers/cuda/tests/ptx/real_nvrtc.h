// NVIDIA's own compiler, which needs no GPU.
#pragma once

#include <string>

namespace npukit::cuda {

struct Compiled {
  // How often this text is in the PTX.
  int Count(const std::string& text) const;

  std::string ptx;
  // The most of any kernel in the source.
  int registers = 0;
  int spilled_bytes = 0;
  int stack_bytes = 0;  // For spills, and for arrays that did not become registers.
};

// With the driver's options, for a compute capability such as 90. Throws with the log if the source is refused.
Compiled CompileWithRealNvrtc(const std::string& source, int architecture = 90);

}  // namespace npukit::cuda
