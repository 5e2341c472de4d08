// The driver through its table, with the conformance suite's operands and guards.
#pragma once

#include <doctest/doctest.h>

#include <deque>

#include "core/conformance/operands.h"

namespace npukit::conformance {

const npukit_driver& OpenDriver();

// The strides of a dense tensor whose dimensions lie in this order, the outermost first.
Numbers StridesInOrder(const Numbers& sizes, const Numbers& order);
Numbers RowMajor(const Numbers& sizes);
Numbers ChannelsLast(const Numbers& sizes);

void SetElement(Array& array, const Numbers& indices, double value);

// How many kernels the driver has launched itself. Only the doubles can tell.
uint64_t OwnKernelCount();

// While it lives, the double of cuDNN gives this version.
class CudnnVersion {
 public:
  explicit CudnnVersion(int version);
  ~CudnnVersion();
};

// A request that has been planned or refused. Its operands are aligned.
class Planned {
 public:
  Planned(const Session& session, const kernels::Request& request, const std::vector<const Array*>& arrays);

  // Whether it was declined, for a reason that has this text.
  bool IsDeclinedFor(const std::string& text) const;

  int code;
  std::string message;
  npukit_traits traits = {sizeof traits, 0, 0};
  std::shared_ptr<npukit_plan> plan;
};

// The memory of one launch of a plan.
struct Operands {
  Operands(const Session& session, const Planned& planned, const kernels::Request& request,
           const std::vector<const Array*>& arrays);

  std::deque<Guarded> guarded;
  std::vector<npukit_buffer> buffers;
  std::vector<npukit_scalar> scalars;
  Guarded workspace;
  npukit_kernel_launch launch;
};

struct Fixture {
  // A case whose operands are aligned.
  Case NewCase() { return {session, 2}; }

  Session session{OpenDriver(), {}};
};

}  // namespace npukit::conformance
