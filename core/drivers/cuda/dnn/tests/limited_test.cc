// Machines that lack something. Each suite runs in a process of its own.
#include "core/drivers/cuda/dnn/tests/attended.h"

namespace npukit::conformance {
namespace {

Planned PlanPlainConvolution(Case& c, DType dtype) {
  const Array images = c.Strided(dtype, {1, 1, 4}, {4, 4, 1});
  const Array weight = c.Strided(dtype, {1, 1, 1}, {1, 1, 1});
  return {c.session, {kernels::Convolution{}, {}}, {&images, &images, &weight, nullptr}};
}

TEST_CASE_FIXTURE(Fixture, "without cuDNN a decline says what to install" * doctest::test_suite("no_cudnn")) {
  Case c = NewCase();
  Attention attention(c, NPUKIT_BFLOAT16, {1, 1, 1, 1, 16, 8, 8});
  CHECK(PlanPlainConvolution(c, NPUKIT_FLOAT32).IsDeclinedFor("pip install nvidia-cudnn-cu13"));
  CHECK(attention.PlanForward().IsDeclinedFor("pip install nvidia-cudnn-cu13"));
  CHECK(attention.PlanBackward().IsDeclinedFor("pip install nvidia-cudnn-cu13"));
  attention.attributes.variable_length = true;
  attention.CheckForward();
}

TEST_CASE_FIXTURE(Fixture, "Turing has no bfloat16 and no fused attention" * doctest::test_suite("turing")) {
  Case c = NewCase();
  CHECK(PlanPlainConvolution(c, NPUKIT_FLOAT16).code == NPUKIT_OK);
  CHECK(PlanPlainConvolution(c, NPUKIT_BFLOAT16).IsDeclinedFor("compute capability 8.0"));
  CHECK(Attention(c, NPUKIT_FLOAT16, {1, 1, 1, 4, 16, 8, 8}).PlanForward().IsDeclinedFor("compute capability 8.0"));
}

}  // namespace
}  // namespace npukit::conformance
