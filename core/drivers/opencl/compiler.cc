#include "core/drivers/opencl/compiler.h"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>

namespace npukit::opencl {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 4096;

std::string Digest(std::string_view bytes) { return std::to_string(std::hash<std::string_view>()(bytes)); }

fs::path CacheFolder() {
  for (const auto& [variable, below] :
       {std::pair{"NPUKIT_CACHE", "opencl"}, {"XDG_CACHE_HOME", "npukit/opencl"}, {"HOME", ".cache/npukit/opencl"}}) {
    if (const char* value = std::getenv(variable); value && *value) return fs::path(value) / below;
  }
  return {};
}

// A file holds its whole key, the binary's digest and the binary, with a zero between. Any other is ignored, since a
// damaged binary can crash OpenCL.
std::string Read(const fs::path& path, const std::string& key) {
  std::ifstream file(path, std::ios::binary);
  std::string stored_key, digest;
  std::getline(std::getline(file, stored_key, '\0'), digest, '\0');
  const std::string binary(std::istreambuf_iterator<char>(file), {});
  return stored_key == key && digest == Digest(binary) ? binary : "";
}

void DropOldest(const fs::path& folder) {
  std::multimap<fs::file_time_type, fs::path, std::greater<>> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) files.emplace(entry.last_write_time(), entry);
  for (size_t kept = 0; const auto& [_, path] : files) {
    if (++kept > kMostFiles) fs::remove(path);
  }
}

void Write(const fs::path& path, const std::string& key, const std::string& binary) try {
  static std::atomic<unsigned> written;
  const unsigned number = written++;
  fs::create_directories(path.parent_path());
  const fs::path draft = path.string() + "." + std::to_string(getpid()) + "." + std::to_string(number);
  std::ofstream(draft, std::ios::binary) << key << '\0' << Digest(binary) << '\0' << binary;
  fs::rename(draft, path);
  if (number % 256 == 0) DropOldest(path.parent_path());
} catch (const fs::filesystem_error&) {
  // The cache only saves time.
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

}  // namespace

Owned<cl_kernel> Compile(const Device& device, const std::string& source) {
  const std::string key = device.identity + "\n" + device.build_options + "\n" + source;
  const fs::path folder = CacheFolder(), path = folder / Digest(key);
  Owned<cl_program> program = folder.empty() ? nullptr : FromBinary(device, Read(path, key));
  if (!program) {
    const char* text = source.c_str();
    program = Make("new program", cl.CreateProgramWithSource, cl.ReleaseProgram, device.context(), 1, &text, nullptr);
    if (const cl_int code = Build(device, program); code != CL_SUCCESS) {
      const auto log = Ask<std::string>(cl.GetProgramBuildInfo, program.get(), device.id, CL_PROGRAM_BUILD_LOG);
      throw Failure(code == CL_OUT_OF_HOST_MEMORY ? NPUKIT_OUT_OF_MEMORY : NPUKIT_INVALID,
                    "OpenCL's compiler gave error " + std::to_string(code) + " on " + device.identity + ":\n" + log);
    }
    if (!folder.empty()) Write(path, key, BinaryOf(program.get()));
  }
  return Make("new kernel", cl.CreateKernel, cl.ReleaseKernel, program.get(), "run");
}

}  // namespace npukit::opencl
