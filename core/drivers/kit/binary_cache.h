// A cache of compiled binaries on disk, which threads and processes may share.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace npukit::kit {

// The XXH3 hash of 128 bits, in hexadecimal. It is the same on every machine and with every compiler.
std::string Digest(std::string_view bytes);

// The folder `name` in $NPUKIT_CACHE, $XDG_CACHE_HOME/npukit or ~/.cache/npukit. Empty if no such variable is set.
std::filesystem::path CacheFolder(std::string_view name);

// A key must hold all that the binary depends on, such as the device, the compiler's version and options, and the
// source. The cache only saves time, so a folder that cannot be used and a damaged file are misses, never errors.
class BinaryCache {
 public:
  static constexpr size_t kDefaultMostFiles = 4096;
  // Listing the folder is slow, so only the first write and every so many after it drop the oldest files.
  static constexpr size_t kWritesPerTrim = 256;

  // The folder must hold nothing else. With an empty path, nothing is kept.
  explicit BinaryCache(std::filesystem::path folder, size_t most_files = kDefaultMostFiles)
      : folder_(std::move(folder)), most_files_(most_files) {}

  bool has_folder() const { return !folder_.empty(); }

  std::optional<std::string> Read(std::string_view key) const;
  // A reader sees the old file or the new one, and never a part.
  void Write(std::string_view key, std::string_view binary);

 private:
  void DropOldest() const;

  const std::filesystem::path folder_;
  const size_t most_files_;
  std::atomic<size_t> writes_ = 0;
};

}  // namespace npukit::kit
