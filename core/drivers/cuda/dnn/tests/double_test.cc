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

// The plan of a convolution of one element with a workspace, on tensors 1 to 3.
Descriptor PlanWithWorkspace(const LockedHandle& handle) {
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT);
  window.Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION);
  window.Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2});
  window.Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Sizes{0, 0});
  window.Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Sizes{0, 0});
  window.Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, Sizes{1, 1});
  window.Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Sizes{1, 1});
  Graph graph;
  Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  for (const auto port : {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}) {
    operation.Set(port, graph.InMemory(Matrices({1, 1, 1, 1})).descriptor);
  }
  operation.Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, graph.Keep(std::move(window)));
  operation.Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F);
  operation.Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F);
  Descriptor operations(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  operations.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.Keep(std::move(operation)));
  operations.Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle.get());
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.Keep(std::move(operations)));
  heuristics.Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_HEUR_MODE_A);
  heuristics.Finalize();
  const auto engines = heuristics.GetDescriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 99);
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines.back().get());
  plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle.get());
  plan.Finalize();
  return plan;
}

TEST_CASE_FIXTURE(conformance::Fixture, "the double refuses a bad launch" * doctest::test_suite("doubles")) {
  const Device device(0);
  const ContextScope scope(device);
  const DeviceMemory memory(device, 1024);
  const LockedHandle handle(device, nullptr);
  const Descriptor plan = PlanWithWorkspace(handle);
  const auto refusal = [&](const Sizes& ids, uint64_t tensor_offset, uint64_t workspace_offset) {
    void* workspace = reinterpret_cast<void*>(memory.address() + workspace_offset);
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids);
    pack.SetPointers(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                     std::vector(ids.size(), reinterpret_cast<void*>(memory.address() + tensor_offset)));
    pack.SetPointers(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, {&workspace, 1});
    pack.Finalize();
    return RefusalOf([&] { CheckCudnn(LoadedCudnn().BackendExecute(handle.get(), plan.get(), pack.get()), "run"); });
  };
  CHECK(refusal({1, 2}, 0, 256).c_str() == doctest::Contains("each tensor once"));
  CHECK(refusal({1, 2, 3}, 2, 256).c_str() == doctest::Contains("misaligned"));
  CHECK(refusal({1, 2, 3}, 0, 1008).c_str() == doctest::Contains("not in the device's memory"));
}

}  // namespace
}  // namespace npukit::cuda::dnn
