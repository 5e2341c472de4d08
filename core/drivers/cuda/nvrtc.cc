#include "core/drivers/cuda/nvrtc.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <filesystem>
#include <memory>

#include "core/drivers/kit/status.h"

namespace npukit::cuda {
namespace {

constexpr LibraryFile kNvrtcFiles[] = {{"libnvrtc.so.13", "cu13/lib", 13000},
                                       {"libnvrtc.so.12", "cuda_nvrtc/lib", 12000}};

LibrarySpec NvrtcSpec(int driver_version) {
  const bool takes_newest = driver_version >= kNvrtcFiles[0].least_driver_version;
  return {
      .title = "NVRTC",
      .files = kNvrtcFiles,
      .advice = takes_newest ? "Run `pip install nvidia-cuda-nvrtc`." : "Run `pip install nvidia-cuda-nvrtc-cu12`.",
      .is_required = true,
  };
}

std::vector<std::string> OptionsFor(Nvrtc::Target target) {
  const std::string kind = target.is_ptx ? "compute_" : "sm_";
  return {"--gpu-architecture=" + kind + std::to_string(target.architecture), "--std=c++17", "--fmad=false"};
}

}  // namespace

Nvrtc::Nvrtc(int driver_version) : library_(NvrtcSpec(driver_version), driver_version) {
#define NPUKIT_BIND(name) library_.Bind(api_.name, NPUKIT_CUDA_SYMBOL(nvrtc##name));
  NPUKIT_NVRTC_FUNCTIONS(NPUKIT_BIND)
#undef NPUKIT_BIND
  int major = 0;
  int minor = 0;
  Check(api_.Version(&major, &minor));
  version_ = std::to_string(major) + "." + std::to_string(minor);

  int count = 0;
  Check(api_.GetNumSupportedArchs(&count));
  architectures_.resize(count);
  Check(api_.GetSupportedArchs(architectures_.data()));

  // NVRTC opens this by its name alone, and in some wheels does not look beside itself.
  const auto builtins = std::filesystem::path(library_.path()).replace_filename("libnvrtc-builtins.so." + version_);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
}

Nvrtc::Target Nvrtc::TargetFor(int compute_capability) const {
  int newest = 0;
  for (const int architecture : architectures_) {
    if (architecture <= compute_capability) {
      newest = std::max(newest, architecture);
    }
  }
  if (newest == 0) {
    throw kit::Failure(NPUKIT_INVALID, "NVRTC " + version_ + " cannot compile for compute capability " +
                                           std::to_string(compute_capability / 10) + "." +
                                           std::to_string(compute_capability % 10) +
                                           ". Name the folder of an older one in NPUKIT_CUDA_PATH.");
  }
  return {.architecture = newest, .is_ptx = newest != compute_capability};
}

std::string Nvrtc::Identity(Target target) const {
  // NVRTC does not tell its patch level.
  struct stat file{};
  stat(library_.path().c_str(), &file);
  std::string identity = version_ + " " + std::to_string(file.st_size) + " " + std::to_string(file.st_mtime);
  for (const std::string& option : OptionsFor(target)) {
    identity += " " + option;
  }
  return identity;
}

std::string Nvrtc::Build(Target target, const std::string& source) const {
  nvrtcProgram program = nullptr;
  Check(api_.CreateProgram(&program, source.c_str(), "npukit.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api_.DestroyProgram)> owner(&program, api_.DestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    Check(get_size(program, &size));
    std::string bytes(size, '\0');
    Check(get(program, bytes.data()));
    return bytes;
  };

  const std::vector<std::string> options = OptionsFor(target);
  std::vector<const char*> texts;
  texts.reserve(options.size());
  for (const std::string& option : options) {
    texts.push_back(option.c_str());
  }
  const nvrtcResult result = api_.CompileProgram(program, int(texts.size()), texts.data());
  if (result != NVRTC_SUCCESS) {
    const std::string log = fetch(api_.GetProgramLogSize, api_.GetProgramLog);
    throw kit::Failure(NPUKIT_INVALID, "NVRTC " + version_ + " gave " + api_.GetErrorString(result) + ":\n" + log);
  }
  return target.is_ptx ? fetch(api_.GetPTXSize, api_.GetPTX) : fetch(api_.GetCUBINSize, api_.GetCUBIN);
}

void Nvrtc::Check(nvrtcResult result) const {
  if (result != NVRTC_SUCCESS) {
    throw kit::Failure(NPUKIT_INVALID, std::string("NVRTC gave ") + api_.GetErrorString(result));
  }
}

}  // namespace npukit::cuda
