// Its target names no folder that has cuBLASLt.
#include <doctest/doctest.h>

#include "core/drivers/cuda/tests/kernels/planned.h"

namespace npukit::cuda::tests {
namespace {

TEST_CASE("without cuBLASLt, matmul is declined with what to install") {
  Tensor square(NPUKIT_FLOAT32, {1, 2, 2});
  const Planned planned(kernels::Request(kernels::Matmul{}, {}), {&square, &square, &square, nullptr});
  CHECK(planned.code == NPUKIT_DECLINED);
  CHECK(planned.message.find("pip install 'nvidia-cublas") != std::string::npos);
}

}  // namespace
}  // namespace npukit::cuda::tests
