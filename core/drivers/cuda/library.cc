#include "core/drivers/cuda/library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <set>
#include <sstream>
#include <vector>

#include "core/drivers/kit/status.h"

namespace npukit::cuda {
namespace {

namespace fs = std::filesystem;

using Folders = std::vector<fs::path>;

constexpr int kOpenFlags = RTLD_NOW | RTLD_LOCAL;

Folders FoldersIn(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value ? value : "");
  Folders folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) {
      folders.push_back(fs::absolute(folder));
    }
  }
  return folders;
}

// They are read once, so that a later change of the working directory does not move them.
const Folders& NamedFolders() {
  static const Folders& folders = *new Folders(FoldersIn("NPUKIT_CUDA_PATH"));
  return folders;
}

// The folders "nvidia" that _npukit_cuda has found on sys.path, and the one beside that package.
Folders WheelRoots() {
  Folders roots = FoldersIn("_NPUKIT_CUDA_WHEELS");
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(&WheelRoots), &self) != 0) {
    roots.push_back(fs::path(self.dli_fname).parent_path().parent_path() / "nvidia");
  }
  return roots;
}

// Tries places until one opens, and remembers why a file that exists did not.
class Search {
 public:
  void TryLoaded(const char* name) {
    if (!handle) {
      handle = dlopen(name, kOpenFlags | RTLD_NOLOAD);
    }
  }

  void TryPath(const fs::path& path) {
    std::error_code error;
    if (handle || !fs::exists(path, error)) {
      return;
    }
    handle = dlopen(path.c_str(), kOpenFlags);
    if (!handle) {
      obstacles += std::string(" ") + dlerror() + ".";
    }
  }

  void TrySystem(const char* name) {
    if (handle) {
      return;
    }
    handle = dlopen(name, kOpenFlags);
    const std::string error = handle ? "" : dlerror();
    if (!handle && !error.starts_with(std::string(name) + ": cannot open")) {
      obstacles += " " + error + ".";
    }
    TryPath(fs::path("/usr/local/cuda/lib64") / name);
  }

  void* handle = nullptr;
  std::string obstacles;
};

Search SearchNamedFolders(const std::vector<LibraryFile>& files) {
  Search search;
  for (const fs::path& folder : NamedFolders()) {
    for (const LibraryFile& file : files) {
      search.TryPath(folder / file.name);
    }
  }
  // What no wheel has comes with the kernel's module, and there is only one to choose.
  for (const LibraryFile& file : files) {
    if (!file.wheel_folder && search.obstacles.empty()) {
      search.TrySystem(file.name);
    }
  }
  return search;
}

Search SearchEverywhere(const std::vector<LibraryFile>& files) {
  Search search;
  for (const LibraryFile& file : files) {
    search.TryLoaded(file.name);
  }
  for (const fs::path& root : WheelRoots()) {
    for (const LibraryFile& file : files) {
      if (file.wheel_folder) {
        search.TryPath(root / file.wheel_folder / file.name);
      }
    }
  }
  for (const LibraryFile& file : files) {
    search.TrySystem(file.name);
  }
  return search;
}

void PrintOnce(const std::string& message) {
  static std::mutex mutex;
  static auto& printed = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (printed.insert(message).second) {
    std::fprintf(stderr, "npukit: %s Until then, some ops take a slower path.\n", message.c_str());
  }
}

}  // namespace

Library::Library(const LibrarySpec& spec, int driver_version) : spec_(spec) {
  std::vector<LibraryFile> files;
  std::set<std::string> names;
  for (const LibraryFile& file : spec.files) {
    if (file.least_driver_version <= driver_version) {
      files.push_back(file);
      names.insert(file.name);
    }
  }
  const bool is_confined = !NamedFolders().empty();
  const Search search = is_confined ? SearchNamedFolders(files) : SearchEverywhere(files);
  if (!search.handle) {
    std::string wanted;
    for (const std::string& name : names) {
      wanted += (wanted.empty() ? "" : " or ") + name;
    }
    Refuse("found no usable " + wanted + (is_confined ? " in NPUKIT_CUDA_PATH." : ".") + search.obstacles);
  }
  handle_ = search.handle;
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0) {
    path_ = map->l_name;
  }
}

void* Library::Find(const char* symbol) const { return dlsym(handle_, symbol); }

void* Library::Require(const char* symbol) const {
  void* function = Find(symbol);
  if (!function) {
    Refuse(path_ + " is too old, as it lacks " + symbol + ".");
  }
  return function;
}

void Library::Refuse(const std::string& cause) const {
  const std::string message = std::string(spec_.title) + " cannot be loaded: " + cause + " " + spec_.advice;
  if (spec_.is_required) {
    throw kit::Failure(NPUKIT_INVALID, message);
  }
  PrintOnce(message);
  throw kit::Failure(NPUKIT_DECLINED, message);
}

}  // namespace npukit::cuda
