// A test double of cuDNN 9's graph library. CUDNN_DOUBLE_VERSION sets the version that it gives, such as 91002.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "core/drivers/cuda/tests/doubles/cudnn/execution.h"
#include "core/drivers/cuda/tests/doubles/hooks.h"

namespace npukit::cuda::doubles::cudnn {
namespace {

constexpr size_t kDefaultVersion = 91900;
constexpr size_t kCudartVersion = 12080;
constexpr int64_t kWorkspaceAlignment = 16;

struct Handle {
  CUstream stream = nullptr;
  std::atomic<bool> is_busy = false;
};

thread_local std::string last_error;

template <class Call>
cudnnStatus_t Refusing(const Call& call) {
  try {
    call();
    return CUDNN_STATUS_SUCCESS;
  } catch (const Refusal& refusal) {
    last_error = refusal.what();
    return refusal.status;
  }
}

template <class Object>
Object& Dereference(void* pointer) {
  Require(pointer != nullptr, "an argument is null", CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  return *static_cast<Object*>(pointer);
}

const Descriptor& Finalized(void* pointer, cudnnBackendDescriptorType_t type) {
  const Descriptor& descriptor = Dereference<Descriptor>(pointer);
  Require(descriptor.type == type, "the descriptor has another type", CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE);
  Require(descriptor.is_finalized, "the descriptor is not finalized", CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  return descriptor;
}

void Finalize(Descriptor& descriptor) {
  Require(!descriptor.is_finalized, "the descriptor is finalized already");
  descriptor.CheckComplete();
  switch (descriptor.type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR: static_cast<void>(Tensor(descriptor)); break;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: descriptor.graph = std::make_shared<Graph>(descriptor); break;
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      throw Refusal(CUDNN_STATUS_NOT_SUPPORTED, "the double has only the engines of its heuristics");
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      Require(HasContext(), "no context is current", CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER);
      Require(descriptor.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine->compiles,
              "the engine refuses the graph", CUDNN_STATUS_NOT_SUPPORTED);
      break;
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      Require(descriptor.At(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS).integers.size() ==
                  descriptor.At(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).integers.size(),
              "there are not as many pointers as unique ids");
      break;
    default:
      if (IsOperation(descriptor)) {
        static_cast<void>(Operation(descriptor));
      }
  }
  descriptor.is_finalized = true;
}

// Fills in descriptors that the caller has made.
int64_t GiveEngines(const std::vector<Engine>& engines, const std::shared_ptr<const Graph>& graph,
                    cudnnBackendDescriptorType_t type, int64_t most, void* targets) {
  if (targets == nullptr) {
    return int64_t(engines.size());
  }
  const int64_t count = std::min(most, int64_t(engines.size()));
  for (int64_t i = 0; i < count; ++i) {
    auto& target = Dereference<Descriptor>(static_cast<void**>(targets)[i]);
    Require(target.type == type, "a target has another type", CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE);
    target.engine = std::make_shared<Engine>(engines[i]);
    target.graph = graph;
    target.is_finalized = true;
  }
  return count;
}

int64_t Get(const Descriptor& descriptor, Name name, cudnnBackendAttributeType_t type, int64_t most, void* values) {
  Require(descriptor.is_finalized, "the descriptor is not finalized", CUDNN_STATUS_NOT_INITIALIZED);
  const auto is = [&](cudnnBackendDescriptorType_t owner, Name wanted, cudnnBackendAttributeType_t wanted_type) {
    const bool matches = descriptor.type == owner && name == wanted;
    Require(!matches || type == wanted_type, "the attribute has another type", CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE);
    return matches;
  };
  if (is(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    const auto& graph = descriptor.Child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).graph;
    const auto mode = cudnnBackendHeurMode_t(descriptor.Integer(CUDNN_ATTR_ENGINEHEUR_MODE));
    return GiveEngines(EnginesFor(*graph, mode), graph, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most, values);
  }
  if (is(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    return GiveEngines({*descriptor.engine}, descriptor.graph, CUDNN_BACKEND_ENGINE_DESCRIPTOR, most, values);
  }
  Require(most > 0, "there is no room for a value");
  if (is(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE)) {
    if (!descriptor.engine->note) {
      return 0;
    }
    Dereference<cudnnBackendNumericalNote_t>(values) = *descriptor.engine->note;
    return 1;
  }
  Require(is(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64),
          "the double cannot give this attribute");
  Dereference<int64_t>(values) = descriptor.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine->workspace_size;
  return 1;
}

std::byte* DeviceRange(int64_t address, int64_t size, int64_t alignment) {
  auto* first = reinterpret_cast<std::byte*>(address);
  Require(address != 0, "a pointer is null", CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  Require(address % alignment == 0, "a pointer is misaligned", CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  Require(IsDeviceRange(first, size), "a tensor or the workspace is not in the device's memory");
  return first;
}

Memory MemoryOf(const Graph& graph, const Descriptor& pack) {
  const Integers& ids = pack.At(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS).integers;
  Memory memory;
  for (const auto& [id, tensor] : graph.tensors) {
    Require(std::ranges::count(ids, id) == (tensor.is_virtual ? 0 : 1),
            "the variant pack must have each tensor once, unless it is virtual");
    if (tensor.is_virtual) {
      continue;
    }
    const int64_t address =
        pack.At(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).integers[std::ranges::find(ids, id) - ids.begin()];
    if (tensor.is_by_value) {
      auto* value = reinterpret_cast<void*>(address);
      Require(tensor.type == CUDNN_DATA_FLOAT && !IsDeviceRange(value, 1), "a value is not a float on the host");
      memory.constants[id] = Dereference<float>(value);
    } else {
      memory.addresses[id] = DeviceRange(address, tensor.Extent(), tensor.alignment);
    }
  }
  return memory;
}

void Launch(CUstream stream, const Descriptor& plan, const Descriptor& pack) {
  const Descriptor& configuration = plan.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Engine engine = *configuration.engine;
  std::byte* workspace = nullptr;
  if (engine.workspace_size > 0) {
    workspace =
        DeviceRange(pack.Integer(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), engine.workspace_size, kWorkspaceAlignment);
  }
  const auto run = [graph = configuration.graph, memory = MemoryOf(*configuration.graph, pack), engine, workspace] {
    // So that a workspace which overlaps a tensor shows.
    std::fill_n(workspace, engine.workspace_size, std::byte{0xFF});
    Execute(*graph, engine, memory);
    std::fill_n(workspace, engine.workspace_size, std::byte{0xFF});
  };
  Require(Enqueue(stream, run) == CUDA_SUCCESS, "the stream refuses work", CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER);
}

// A handle is for one thread at a time.
template <class Call>
cudnnStatus_t Using(cudnnHandle_t given, const Call& call) {
  return Refusing([&] {
    auto& handle = Dereference<Handle>(given);
    Require(HasContext(), "no context is current", CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER);
    Require(!handle.is_busy.exchange(true, std::memory_order_relaxed), "two threads use one handle");
    const auto release = [](Handle* busy) { busy->is_busy.store(false, std::memory_order_relaxed); };
    const std::unique_ptr<Handle, decltype(release)> busy(&handle);
    call(handle);
  });
}

}  // namespace
}  // namespace npukit::cuda::doubles::cudnn

using namespace npukit::cuda::doubles::cudnn;

// NOLINTBEGIN(readability-identifier-naming)
size_t cudnnGetVersion() {
  const char* version = std::getenv("CUDNN_DOUBLE_VERSION");
  return version != nullptr ? std::strtoul(version, nullptr, 10) : kDefaultVersion;
}

size_t cudnnGetCudartVersion() { return kCudartVersion; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (CUDNN_STATUS_CATEGORY(status)) {
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "CUDNN_STATUS_NOT_INITIALIZED";
  }
}

void cudnnGetLastErrorString(char* message, size_t max_size) {
  std::snprintf(message, max_size, "%s", last_error.c_str());
  last_error.clear();
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return Refusing([&] {
    Require(npukit::cuda::doubles::HasContext(), "no context is current", CUDNN_STATUS_NOT_INITIALIZED);
    Dereference<cudnnHandle_t>(handle) = reinterpret_cast<cudnnHandle_t>(new Handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  return Using(handle, [&](Handle& used) { used.stream = streamId; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t* descriptor) {
  return Refusing([&] { Dereference<cudnnBackendDescriptor_t>(descriptor) = new Descriptor(descriptorType); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return Refusing([&] { delete &Dereference<Descriptor>(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void* arrayOfElements) {
  return Refusing(
      [&] { Dereference<Descriptor>(descriptor).Set(attributeName, attributeType, elementCount, arrayOfElements); });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t requestedElementCount,
                                       int64_t* elementCount, void* arrayOfElements) {
  return Refusing([&] {
    const int64_t count =
        Get(Dereference<Descriptor>(descriptor), attributeName, attributeType, requestedElementCount, arrayOfElements);
    if (elementCount != nullptr) {
      *elementCount = count;
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return Refusing([&] { Finalize(Dereference<Descriptor>(descriptor)); });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  return Using(handle, [&](const Handle& used) {
    Launch(used.stream, Finalized(executionPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR),
           Finalized(variantPack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
  });
}
// NOLINTEND(readability-identifier-naming)
