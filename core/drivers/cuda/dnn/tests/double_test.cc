// The double refuses what cuDNN refuses, or else the other tests would show little.
#include "core/drivers/cuda/dnn/graph.h"
#include "core/drivers/cuda/dnn/tests/harness.h"

namespace npukit::cuda::dnn {
namespace {

template <class Call>
std::string RefusalOf(const Call& call) {
  const npukit_status status = kit::Catching(call);
  return status.code == NPUKIT_DECLINED ? status.message : "no decline";
}

View Matrices(const Sizes& sizes) {
  return {.dtype = NPUKIT_FLOAT16, .sizes = sizes, .strides = RowMajorStrides(sizes)};
}

TEST_CASE_FIXTURE(conformance::Fixture, "the double refuses misuse" * doctest::test_suite("doubles")) {
  using doctest::Contains;
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  CHECK(RefusalOf([&] { tensor.Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, 1.0); }).c_str() == Contains("another type"));
  CHECK(RefusalOf([&] { tensor.Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Sizes{1, 2}); }).c_str() ==
        Contains("number of values"));
  CHECK(RefusalOf([&] { tensor.Set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT); }).c_str() == Contains("no such"));
  CHECK(RefusalOf([&] { tensor.Finalize(); }).c_str() == Contains("not set"));

  Descriptor reshape(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
  reshape.Set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, tensor.get());
  reshape.Set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, tensor.get());
  CHECK(RefusalOf([&] { reshape.Finalize(); }).c_str() == Contains("not finalized"));

  Graph graph;
  const Tensor a = graph.InMemory(Matrices({1, 1, 8, 16}));
  const Tensor b = graph.InMemory(Matrices({1, 1, 8, 8}));
  CHECK(RefusalOf([&] { graph.Matmul(a, a, b); }).c_str() == Contains("do not agree"));
}

}  // namespace
}  // namespace npukit::cuda::dnn
