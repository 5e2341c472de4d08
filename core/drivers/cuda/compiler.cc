#include "core/drivers/cuda/compiler.h"

#include <map>

#include "core/drivers/cuda/nvrtc.h"
#include "core/drivers/kit/binary_cache.h"

namespace npukit::cuda {
namespace {

// A source on one device. Its own lock lets other sources compile at the same time.
struct Module {
  std::mutex mutex;
  CUmodule handle = nullptr;
  std::map<std::string, Kernel> kernels;
};

struct Compiler {
  const Nvrtc nvrtc{cu.version};
  kit::BinaryCache binaries{kit::CacheFolder("cuda")};
  std::mutex mutex;
  std::map<std::pair<uint32_t, std::string>, Module> modules;  // By the device and the digest of the source.
};

// Never destroyed: at exit, other threads may still be in a call.
Compiler& TheCompiler() {
  static Compiler& compiler = *new Compiler;
  return compiler;
}

Module& ModuleOf(const Device& device, const std::string& source) {
  Compiler& compiler = TheCompiler();
  const std::pair key(device.index, kit::Digest(source));
  const std::lock_guard lock(compiler.mutex);
  return compiler.modules[key];
}

CUmodule LoadModule(const Device& device, const std::string& source) {
  Compiler& compiler = TheCompiler();
  const Nvrtc::Target target = compiler.nvrtc.TargetFor(device.compute_capability);
  const std::string key = compiler.nvrtc.Identity(target) + "\n" + source;
  std::optional<std::string> binary = compiler.binaries.Read(key);
  if (!binary) {
    binary = compiler.nvrtc.Build(target, source);
    compiler.binaries.Write(key, *binary);
  }
  CUmodule module = nullptr;
  Check(cu.ModuleLoadData(&module, binary->c_str()), "load a module");
  return module;
}

int AttributeOf(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  Check(cu.FuncGetAttribute(&value, attribute, function), "describe a kernel");
  return value;
}

void AllowAllSharedMemory(const Device& device, CUfunction function) {
  const int dynamic_bytes = device.shared_bytes_per_block - AttributeOf(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  Check(cu.FuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes),
        "allow a kernel more shared memory");
}

}  // namespace

void LoadCompiler() { TheCompiler(); }

Kernel Compile(const Device& device, const std::string& source, const std::string& name) {
  Module& module = ModuleOf(device, source);
  const std::lock_guard lock(module.mutex);
  if (const auto found = module.kernels.find(name); found != module.kernels.end()) {
    return found->second;
  }
  const ContextScope scope(device);
  if (!module.handle) {
    module.handle = LoadModule(device, source);
  }
  Kernel kernel;
  Check(cu.ModuleGetFunction(&kernel.function, module.handle, name.c_str()), ("find the kernel " + name).c_str());
  kernel.most_threads = AttributeOf(kernel.function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  if (source.find("extern __shared__") != std::string::npos) {
    AllowAllSharedMemory(device, kernel.function);
  }
  module.kernels[name] = kernel;
  return kernel;
}

}  // namespace npukit::cuda
