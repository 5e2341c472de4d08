#include "core/drivers/opencl/device.h"

#include <algorithm>
#include <bit>
#include <climits>

#include "core/drivers/opencl/platforms.h"
#include "core/vm/dtype.h"

namespace npukit::opencl {

Device::Device(cl_device_id id) : id(id) {
  const auto text = [&](cl_device_info key) { return Ask<std::string>(cl.GetDeviceInfo, id, key); };
  const auto number = [&](cl_device_info key) { return Ask<cl_ulong>(cl.GetDeviceInfo, id, key); };
  const auto has = [&](const char* extension) {
    return text(CL_DEVICE_EXTENSIONS).find(extension) != std::string::npos;
  };
  text(CL_DEVICE_NAME).copy(info.name, sizeof info.name - 1);
  info.compute_units = number(CL_DEVICE_MAX_COMPUTE_UNITS);
  info.total_memory = number(CL_DEVICE_GLOBAL_MEM_SIZE);
  // CLBlast counts elements in 32 bits, from the start of a buffer.
  info.largest_allocation = std::min<cl_ulong>(number(CL_DEVICE_MAX_MEM_ALLOC_SIZE), INT32_MAX * sizeof(float));
  info.alignment = 256;
  info.dtypes = vm::kAllDTypes & ~(has("cl_khr_fp64") ? 0 : vm::Bit(NPUKIT_FLOAT64));
  identity = text(CL_DEVICE_NAME) + "; " + text(CL_DEVICE_VERSION) + "; " + text(CL_DRIVER_VERSION);
  build_options = "-cl-std=CL1.2 -w";
  if (number(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)
    build_options += " -cl-fp32-correctly-rounded-divide-sqrt";
  group_size = std::bit_floor(std::min<cl_ulong>(number(CL_DEVICE_MAX_WORK_GROUP_SIZE), 256));
  // The address width is OpenCL's limit, but some platforms with 64 bits count work-items in 32.
  most_items = (size_t{1} << std::min<cl_ulong>(number(CL_DEVICE_ADDRESS_BITS), 32)) - 1;
  most_argument_bytes = number(CL_DEVICE_MAX_PARAMETER_SIZE);
  sub_buffer_alignment = number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / CHAR_BIT;
  has_wide_atomics = has("cl_khr_int64_base_atomics");
}

bool Device::IsInUse() const {
  std::lock_guard lock(mutex_);
  return context_ != nullptr;
}

cl_context Device::context() const {
  std::lock_guard lock(mutex_);
  if (context_) return context_;
  const auto platform = Ask<cl_platform_id>(cl.GetDeviceInfo, id, CL_DEVICE_PLATFORM);
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform),
                                              0};
  cl_int code = CL_SUCCESS;
  context_ = cl.CreateContext(properties, 1, &id, nullptr, nullptr, &code);
  CheckAllocation(code, "new context");
  return context_;
}

cl_command_queue Device::service_queue() const {
  const cl_context own = context();
  std::lock_guard lock(mutex_);
  if (!service_queue_) service_queue_ = Make("new queue", cl.CreateCommandQueue, cl.ReleaseCommandQueue, own, id, 0);
  return service_queue_.get();
}

Owned<cl_mem> Device::NewBuffer(size_t size, const void* contents, cl_mem_flags flags) const {
  flags |= CL_MEM_READ_WRITE | (contents ? CL_MEM_COPY_HOST_PTR : 0);
  cl_int code = CL_SUCCESS;
  const cl_mem buffer = cl.CreateBuffer(context(), flags, size, const_cast<void*>(contents), &code);
  CheckAllocation(code, "new buffer");
  return {buffer, cl.ReleaseMemObject};
}

Owned<cl_command_queue> Device::NewQueue() const {
  return Make("new queue", cl.CreateCommandQueue, cl.ReleaseCommandQueue, context(), id, CL_QUEUE_PROFILING_ENABLE);
}

std::deque<Device> FindDevices(uint32_t copies) {
  std::vector<cl_device_id> ids = ChooseDevices();
  const bool is_lone_cpu =
      ids.size() == 1 && Ask<cl_device_type>(cl.GetDeviceInfo, ids[0], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
  if (is_lone_cpu) ids.resize(copies, ids[0]);
  std::deque<Device> devices;
  for (const cl_device_id id : ids) {
    npukit_device_info& info = devices.emplace_back(id).info;
    if (is_lone_cpu) info.total_memory /= copies;
    info.largest_allocation = std::min(info.largest_allocation, info.total_memory);
  }
  return devices;
}

cl_mem BufferOf(const npukit_allocation* allocation, uint64_t offset, uint64_t size) {
  const uint64_t limit = allocation ? allocation->size : 0;
  if (size <= limit && offset <= limit - size) return allocation ? allocation->buffer.get() : nullptr;
  throw Failure(NPUKIT_INVALID, std::to_string(size) + " bytes at offset " + std::to_string(offset) +
                                    " leave an allocation of " + std::to_string(limit));
}

}  // namespace npukit::opencl
