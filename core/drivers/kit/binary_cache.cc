// A file is named by the digest of its key. It holds the digest of all that follows, the key's size and a newline, the
// key, and the binary. The first finds damage, which could crash what loads the binary. The key rules out collisions.
#include "core/drivers/kit/binary_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace npukit::kit {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestSize = 2 * sizeof(XXH128_canonical_t);

std::string Heading(std::string_view key) { return std::to_string(key.size()).append(1, '\n').append(key); }

// What can be read of it, which may be nothing.
std::string Contents(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(contents).str();
}

// A name beside `path` that no other thread or process writes to.
fs::path DraftOf(const fs::path& path) {
  static std::atomic<uint64_t> drafts = 0;
  return path.string() + "." + std::to_string(getpid()) + "." + std::to_string(drafts++);
}

}  // namespace

std::string Digest(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  std::string text;
  for (const unsigned char byte : hash.digest) {
    text += kDigits[byte / kDigits.size()];
    text += kDigits[byte % kDigits.size()];
  }
  return text;
}

fs::path CacheFolder(std::string_view name) {
  constexpr std::pair<const char*, const char*> kRoots[] = {
      {"NPUKIT_CACHE", ""}, {"XDG_CACHE_HOME", "npukit"}, {"HOME", ".cache/npukit"}};
  for (const auto& [variable, below] : kRoots) {
    const char* root = std::getenv(variable);
    if (root && *root) {
      return fs::path(root) / below / name;
    }
  }
  return {};
}

std::optional<std::string> BinaryCache::Read(std::string_view key) const {
  if (!has_folder()) {
    return std::nullopt;
  }
  const std::string contents = Contents(folder_ / Digest(key));
  if (contents.size() < kDigestSize) {
    return std::nullopt;
  }
  const std::string_view body = std::string_view(contents).substr(kDigestSize);
  const std::string heading = Heading(key);
  if (!contents.starts_with(Digest(body)) || !body.starts_with(heading)) {
    return std::nullopt;
  }
  return std::string(body.substr(heading.size()));
}

void BinaryCache::Write(std::string_view key, std::string_view binary) {
  if (!has_folder()) {
    return;
  }
  std::error_code error;
  fs::create_directories(folder_, error);
  const fs::path path = folder_ / Digest(key);
  const fs::path draft = DraftOf(path);
  const std::string body = Heading(key).append(binary);
  std::ofstream file(draft, std::ios::binary);
  file << Digest(body) << body;
  file.close();
  if (file) {
    fs::rename(draft, path, error);
  }
  if (!file || error) {
    fs::remove(draft, error);
  }
  if (writes_++ % kWritesPerTrim == 0) {
    DropOldest();
  }
}

// Another process may remove any of the files meanwhile.
void BinaryCache::DropOldest() const {
  std::multimap<fs::file_time_type, fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::file_time_type written = entry->last_write_time(error);
    if (!error) {
      files.emplace(written, entry->path());
    }
  }
  while (files.size() > most_files_) {
    fs::remove(files.begin()->second, error);
    files.erase(files.begin());
  }
}

}  // namespace npukit::kit
