// Attention's own kernels, through NVIDIA's compiler.
#include <doctest/doctest.h>

#include "core/drivers/cuda/dnn/sources.h"
#include "core/drivers/cuda/tests/ptx/real_nvrtc.h"

namespace npukit::cuda::dnn {
namespace {

void CheckDecode(const DecodeShape& shape, int architecture) {
  const Compiled compiled = CompileWithRealNvrtc(DecodeSource(shape), architecture);
  CHECK(compiled.stack_bytes == 0);
  // Four keys and four values are in flight.
  CHECK(compiled.Count("ld.global.v4") >= 8);
}

TEST_CASE("decoding loads vectors, and keeps its rows in registers") {
  CheckDecode({NPUKIT_FLOAT16, NPUKIT_FLOAT16, 128, 128, 4}, 90);
}

TEST_CASE("the kernels beside cuDNN compile") {
  CHECK(CompileWithRealNvrtc(BesideCudnnSource(NPUKIT_BFLOAT16, NPUKIT_FLOAT32)).Count(".entry") == 2);
}

TEST_CASE("decoding compiles for other dtypes, sizes and GPUs") {
  CheckDecode({NPUKIT_BFLOAT16, NPUKIT_BFLOAT16, 64, 64, 1}, 75);
  CheckDecode({NPUKIT_BFLOAT16, NPUKIT_FLOAT32, 80, 256, 3}, 120);
  CheckDecode({NPUKIT_FLOAT32, NPUKIT_FLOAT64, 8, 8, 2}, 80);
  CheckDecode({NPUKIT_FLOAT32, NPUKIT_FLOAT32, 128, 128, 4}, 90);
}

}  // namespace
}  // namespace npukit::cuda::dnn
