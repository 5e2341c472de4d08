// A double of NVRTC, which compiles for the double of libcuda with the toolchain's g++.
#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "core/drivers/cuda/tests/doubles/machine.h"
#include "core/drivers/cuda/tests/doubles/nvrtc/translation.h"

struct _nvrtcProgram {
  std::string source;
  std::string log;
  std::string kind;  // "sm" or "compute".
  int architecture = 0;
  std::string image;
};

namespace npukit::cuda::doubles {
namespace {

namespace fs = std::filesystem;

constexpr int kArchitectures[] = {75, 80, 86, 89, 90, 100, 120};

// .bss is left to shared memory, which the machine fills with rubbish before each block.
constexpr char kCompileFlags[] =
    "-std=c++17 -O1 -shared -fPIC -nostdlib -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics "
    "-fno-asynchronous-unwind-tables -fno-gnu-unique -fno-use-linker-plugin -fno-zero-initialized-in-bss "
    "-fno-strict-aliasing -fno-math-errno -ffp-contract=off -mpopcnt -fsanitize=alignment -fno-sanitize-recover=all "
    "-lgcc";

std::string Contents(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(contents).str();
}

// A temporary folder in which to run the compiler.
class Workshop {
 public:
  Workshop() : folder_((fs::temp_directory_path() / "nvrtc-double-XXXXXX").string()) { mkdtemp(folder_.data()); }
  ~Workshop() { fs::remove_all(folder_); }

  // Gives the compiler's output. If there is none, `log` says why.
  std::string Run(const std::string& flags, const std::string& source, std::string& log) const {
    const std::string input = folder_ + "/npukit.cu";
    const std::string output = folder_ + "/output";
    const std::string messages = folder_ + "/log";
    std::ofstream(input) << source;
    std::vector<std::string> words = {NPUKIT_COMPILER, "-w", "-pipe", "-nostdinc", "-xc++", input, "-o", output};
    std::istringstream more(flags);
    for (std::string word; more >> word;) {
      words.push_back(word);
    }
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, messages.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t child = 0;
    int status = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status != 0) {
      log = words[0] + ": " + std::strerror(status);
      return "";
    }
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    log = Contents(messages);
    return status == 0 ? Contents(output) : "";
  }

 private:
  std::string folder_;
};

bool TakeOption(_nvrtcProgram& program, const std::string& option) {
  for (const std::string kind : {"sm", "compute"}) {
    for (const int architecture : kArchitectures) {
      if (option == "--gpu-architecture=" + kind + "_" + std::to_string(architecture)) {
        program.kind = kind;
        program.architecture = architecture;
        return true;
      }
    }
  }
  return option == "--std=c++17" || option == "--fmad=false";
}

bool MayHideKernels(const std::string& source) {
  return source.find("#define") != std::string::npos || source.find("#if") != std::string::npos;
}

bool CompileToImage(_nvrtcProgram& program) {
  const Workshop workshop;
  std::string source = program.source;
  if (MayHideKernels(source)) {
    source = workshop.Run("-E -std=c++17 -D__CUDACC__ -D__CUDACC_RTC__", source, program.log);
    if (source.empty()) {
      return false;
    }
  }
  const std::string library = workshop.Run(kCompileFlags, Translate(source), program.log);
  program.image = std::string(kImageHeading) + " " + program.kind + " " + std::to_string(program.architecture) + " " +
                  std::to_string(library.size()) + "\n" + library;
  return !library.empty();
}

nvrtcResult GiveSize(size_t* target, size_t size) {
  *target = size;
  return NVRTC_SUCCESS;
}

nvrtcResult GiveBytes(char* target, const std::string& bytes) {
  std::memcpy(target, bytes.c_str(), bytes.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace
}  // namespace npukit::cuda::doubles

using namespace npukit::cuda::doubles;

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 0;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) {
  switch (result) {
    case NVRTC_SUCCESS: return "NVRTC_SUCCESS";
    case NVRTC_ERROR_COMPILATION: return "NVRTC_ERROR_COMPILATION";
    case NVRTC_ERROR_INVALID_OPTION: return "NVRTC_ERROR_INVALID_OPTION";
    default: return "NVRTC_ERROR_INVALID_INPUT";
  }
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  std::ranges::copy(kArchitectures, architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int header_count,
                               const char* const*, const char* const*) {
  if (!source || header_count != 0) {
    return NVRTC_ERROR_INVALID_INPUT;
  }
  *program = new _nvrtcProgram;
  (*program)->source = source;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char* const* options) {
  for (int i = 0; i < option_count; ++i) {
    if (!TakeOption(*program, options[i])) {
      program->log = std::string("unknown option ") + options[i];
      return NVRTC_ERROR_INVALID_OPTION;
    }
  }
  return CompileToImage(*program) ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return GiveSize(size, program->log.size() + 1);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return GiveBytes(log, program->log); }

// A virtual architecture has no cubin.
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return GiveSize(size, program->kind == "sm" ? program->image.size() + 1 : 0);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return program->kind == "sm" ? GiveBytes(cubin, program->image) : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) { return GiveSize(size, program->image.size() + 1); }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) { return GiveBytes(ptx, program->image); }
