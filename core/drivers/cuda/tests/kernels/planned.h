// Runs a named kernel through the driver's table, on operands that lie between guard bytes.
#pragma once

#include <optional>

#include "core/conformance/operands.h"

namespace npukit::cuda::tests {

using conformance::Array;
using conformance::Guarded;
using conformance::Session;
using vm::DType;
using vm::Numbers;

// With the driver open.
Session& TheSession();

// An operand on the host, and what its buffer's offset will be an odd multiple of.
struct Tensor : Array {
  // Every byte is 0xFF, which is a NaN in each float dtype.
  Tensor(DType dtype, const Numbers& sizes, const Numbers& strides);
  // In row-major order.
  Tensor(DType dtype, const Numbers& sizes);

  int64_t capacity() const { return std::ssize(bytes) / vm::SizeOf(dtype); }
  void Set(int64_t offset, double value);

  uint32_t alignment = NPUKIT_VECTOR_BYTES;
};

// In the kernel's order. Null is an absent one, and a tensor that comes twice has one buffer.
using Tensors = std::vector<Tensor*>;

std::string Describe(const Tensors& tensors);

class Planned {
 public:
  // Check `code` before anything else is used.
  Planned(const kernels::Request& request, const Tensors& tensors, uint32_t math_mode = 0);

  // A launch whose operands have been copied to the device.
  class Run {
   public:
    Run(const Planned& planned, const Tensors& tensors);

    npukit_kernel_launch arguments() const;
    npukit_status Launch(npukit_stream* stream) const;
    // Waits for the session's stream, checks all that must not have changed, and copies the outputs to their tensors.
    void Finish() const;

    std::vector<npukit_buffer> buffers;
    npukit_buffer workspace;

   private:
    const Planned& planned_;
    const Tensors tensors_;
    std::vector<std::optional<Guarded>> guarded_;
    const Guarded guarded_workspace_;
  };

  // Requires that the plan was made and that its launch succeeds.
  void RunOnce(const Tensors& tensors) const;
  // Replays a graph that was made for the first operands, then updates it to the second and replays it again.
  void RunInGraph(const Tensors& first, const Tensors& second) const;

  npukit_code code = NPUKIT_OK;
  std::string message;
  npukit_traits traits{};

 private:
  const size_t output_count_;
  std::shared_ptr<npukit_plan> plan_;
};

}  // namespace npukit::cuda::tests
