// The driver's use of the real NVRTC 13.0, which needs no GPU.
#include "core/drivers/cuda/nvrtc.h"

#include <doctest/doctest.h>

#include "core/drivers/cuda/tests/sample_kernels.h"

namespace npukit::cuda {
namespace {

TEST_CASE("a device that NVRTC knows gets a cubin") {
  const Nvrtc nvrtc(13000);
  CHECK(nvrtc.Build(nvrtc.TargetFor(90), kSource).starts_with("\177ELF"));
  CHECK(nvrtc.Identity(nvrtc.TargetFor(90)) != nvrtc.Identity(nvrtc.TargetFor(80)));
}

TEST_CASE("a newer device gets PTX, in which a product and a sum stay apart") {
  const Nvrtc nvrtc(13000);
  const std::string ptx = nvrtc.Build(nvrtc.TargetFor(150), kSource);
  CHECK(ptx.find(".target sm_121") != std::string::npos);
  CHECK(ptx.find("mul.rn.f32") != std::string::npos);
  CHECK(ptx.find("fma.") == std::string::npos);
}

TEST_CASE("an older device, an older driver and bad source are refused with the cause") {
  const Nvrtc nvrtc(13000);
  CHECK_THROWS_WITH(nvrtc.TargetFor(70), doctest::Contains("NVRTC 13.0 cannot compile for compute capability 7.0"));
  CHECK_THROWS_WITH(Nvrtc(12080), doctest::Contains("pip install nvidia-cuda-nvrtc-cu12"));
  CHECK_THROWS_WITH(nvrtc.Build(nvrtc.TargetFor(90), "int x = absent;"), doctest::Contains("\"absent\" is undefined"));
}

}  // namespace
}  // namespace npukit::cuda
