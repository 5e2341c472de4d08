#include "core/drivers/opencl/device.h"

#include <algorithm>
#include <bit>
#include <climits>

#include "core/vm/dtype.h"

namespace npukit::opencl {
namespace {

std::vector<cl_device_id> FirstPlatformWith(cl_device_type type) {
  cl_platform_id platforms[32];
  cl_uint count = 0;
  if (cl.GetPlatformIDs(std::size(platforms), platforms, &count) != CL_SUCCESS) return {};
  for (cl_uint i = 0; i < std::min<cl_uint>(count, std::size(platforms)); ++i) {
    cl_device_id ids[64];
    cl_uint found = 0;
    if (cl.GetDeviceIDs(platforms[i], type, std::size(ids), ids, &found) == CL_SUCCESS && found > 0)
      return {ids, ids + std::min<cl_uint>(found, std::size(ids))};
  }
  return {};
}

}  // namespace

Device::Device(cl_context context, cl_device_id id) : context(context), id(id) {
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
  most_argument_bytes = number(CL_DEVICE_MAX_PARAMETER_SIZE);
  sub_buffer_alignment = number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / CHAR_BIT;
  has_wide_atomics = has("cl_khr_int64_base_atomics");
}

Owned<cl_mem> Device::NewBuffer(size_t size, const void* contents, cl_mem_flags flags) const {
  flags |= CL_MEM_READ_WRITE | (contents ? CL_MEM_COPY_HOST_PTR : 0);
  return Make("new buffer", cl.CreateBuffer, cl.ReleaseMemObject, context, flags, size, const_cast<void*>(contents));
}

Owned<cl_command_queue> Device::NewQueue() const {
  return Make("new queue", cl.CreateCommandQueue, cl.ReleaseCommandQueue, context, id, CL_QUEUE_PROFILING_ENABLE);
}

std::vector<Device> FindDevices(uint32_t copies) {
  std::vector<cl_device_id> ids = FirstPlatformWith(CL_DEVICE_TYPE_GPU);
  if (ids.empty()) ids = FirstPlatformWith(CL_DEVICE_TYPE_ALL);
  if (ids.empty()) {
    throw Failure(NPUKIT_DEVICE_LOST,
                  "the OpenCL loader finds no device. Install your GPU's OpenCL driver, or else PoCL. "
                  "On Debian and Ubuntu: apt install pocl-opencl-icd");
  }
  // One context, so that events and copies reach across devices. It lives as long as the process.
  cl_int code = CL_SUCCESS;
  const cl_context context = cl.CreateContext(nullptr, ids.size(), ids.data(), nullptr, nullptr, &code);
  Check(code, "new context");
  std::vector<Device> devices;
  for (const cl_device_id id : ids) devices.emplace_back(context, id);
  if (ids.size() == 1 && Ask<cl_device_type>(cl.GetDeviceInfo, ids[0], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) {
    npukit_device_info& info = devices[0].info;
    info.largest_allocation = std::min(info.largest_allocation, info.total_memory /= copies);
    devices.resize(copies, Device(devices[0]));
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
