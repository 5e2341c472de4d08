#include "core/drivers/opencl/compiler.h"

#include "core/drivers/kit/binary_cache.h"

namespace npukit::opencl {
namespace {

kit::BinaryCache& Cache() {
  // Never destroyed: at exit, other threads may still be in a call.
  static auto& cache = *new kit::BinaryCache(kit::CacheFolder("opencl"));
  return cache;
}

std::string BinaryOf(cl_program program) {
  std::string binary(Ask<size_t>(cl.GetProgramInfo, program, CL_PROGRAM_BINARY_SIZES), '\0');
  char* target = binary.data();
  Check(cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof target, &target, nullptr), "query");
  return binary;
}

cl_int Build(const Device& device, const Owned<cl_program>& program) {
  return cl.BuildProgram(program.get(), 1, &device.id, device.build_options.c_str(), nullptr, nullptr);
}

Owned<cl_program> FromBinary(const Device& device, const std::string& binary) try {
  const size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  if (size == 0) return nullptr;
  const auto program = Make("cached program", cl.CreateProgramWithBinary, cl.ReleaseProgram, device.context(), 1,
                            &device.id, &size, &bytes, nullptr);
  return Build(device, program) == CL_SUCCESS ? program : nullptr;
} catch (const Failure&) {
  return nullptr;
}

Owned<cl_program> FromSource(const Device& device, const std::string& source) {
  const char* text = source.c_str();
  Owned<cl_program> program =
      Make("new program", cl.CreateProgramWithSource, cl.ReleaseProgram, device.context(), 1, &text, nullptr);
  if (const cl_int code = Build(device, program); code != CL_SUCCESS) {
    const auto log = Ask<std::string>(cl.GetProgramBuildInfo, program.get(), device.id, CL_PROGRAM_BUILD_LOG);
    throw Failure(code == CL_OUT_OF_HOST_MEMORY ? NPUKIT_OUT_OF_MEMORY : NPUKIT_INVALID,
                  "OpenCL's compiler gave error " + std::to_string(code) + " on " + device.identity + ":\n" + log);
  }
  return program;
}

}  // namespace

Owned<cl_kernel> Compile(const Device& device, const std::string& source, const std::string& name) {
  const std::string key = device.identity + "\n" + device.build_options + "\n" + source;
  Owned<cl_program> program;
  if (const std::optional<std::string> binary = Cache().Read(key)) {
    program = FromBinary(device, *binary);
  }
  if (!program) {
    program = FromSource(device, source);
    if (Cache().has_folder()) {  // Asking for the binary may compile again.
      Cache().Write(key, BinaryOf(program.get()));
    }
  }
  return Make("new kernel", cl.CreateKernel, cl.ReleaseKernel, program.get(), name.c_str());
}

}  // namespace npukit::opencl
