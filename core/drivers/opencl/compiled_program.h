#pragma once

#include "core/drivers/kit/programs.h"
#include "core/drivers/opencl/stream.h"
#include "core/vm/builder.h"

namespace npukit::opencl {

// A program, compiled for any launch on a device.
class CompiledProgram {
 public:
  CompiledProgram(const Device& device, const npukit_program& program);

  void Launch(Stream& stream, const npukit_launch& launch);

  bool is_nondeterministic() const { return facts_.write_order_matters; }

 private:
  struct Kernel;

  void DeclineWhatTheDeviceLacks() const;
  kit::MergedSpace Merge(const npukit_launch& launch) const;
  std::shared_ptr<Kernel> KernelFor(bool by_value);

  const Device& device_;
  vm::Builder code_;
  npukit_program program_;
  kit::ProgramFacts facts_;
  int leading_map_ = 0;  // The one whose accesses matter most for speed.
  bool fits_by_value_;
  std::mutex mutex_;
  std::shared_ptr<Kernel> kernels_[2];  // Launches in a backlog share them.
};

}  // namespace npukit::opencl
