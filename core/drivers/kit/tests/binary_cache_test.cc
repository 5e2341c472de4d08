#include "core/drivers/kit/binary_cache.h"

#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

namespace npukit::kit {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

// One that does not exist yet.
fs::path NewFolder(const char* name) {
  const char* scratch = std::getenv("TEST_TMPDIR");
  fs::path folder = (scratch ? fs::path(scratch) : fs::temp_directory_path()) / "binary_cache_test" / name;
  fs::remove_all(folder);
  return folder;
}

std::string Contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void Replace(const fs::path& path, const std::string& contents) { std::ofstream(path, std::ios::binary) << contents; }

int64_t CountFiles(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

TEST_CASE("a digest is the published XXH3 hash of 128 bits") {
  CHECK(Digest("") == "99aa06d3014798d86001c324468d497f");
}

TEST_CASE("a binary is found by its whole key, by any cache of the folder") {
  const fs::path folder = NewFolder("found");
  BinaryCache cache(folder);
  CHECK(!cache.Read("a\0b"s));
  cache.Write("a\0b"s, "old");
  cache.Write("a\0b"s, "\0one\n"s);
  cache.Write("a\0c"s, "");
  const BinaryCache other(folder);
  CHECK(other.Read("a\0b"s) == "\0one\n"s);
  CHECK(other.Read("a\0c"s) == "");
  CHECK(!other.Read("a"));
  CHECK(CountFiles(folder) == 2);
}

TEST_CASE("a file that is cut short, longer, or changed in any byte is a miss") {
  const fs::path folder = NewFolder("damaged");
  BinaryCache cache(folder);
  cache.Write("key", "binary");
  const fs::path path = folder / Digest("key");
  const std::string whole = Contents(path);
  for (size_t i = 0; i < whole.size(); ++i) {
    Replace(path, whole.substr(0, i));
    CHECK(!cache.Read("key"));
    std::string changed = whole;
    changed[i] ^= 1;
    Replace(path, changed);
    CHECK(!cache.Read("key"));
  }
  Replace(path, whole + "!");
  CHECK(!cache.Read("key"));
  cache.Write("key", "binary");
  CHECK(cache.Read("key") == "binary");
}

TEST_CASE("the file of another key is a miss, as if their hashes collided") {
  const fs::path folder = NewFolder("collision");
  BinaryCache cache(folder);
  cache.Write("key", "s and more");
  fs::rename(folder / Digest("key"), folder / Digest("keys"));
  CHECK(!cache.Read("keys"));
}

TEST_CASE("a place that cannot be written keeps nothing") {
  const fs::path folder = NewFolder("unusable");
  fs::create_directories(folder / Digest("key") / "in the way");
  Replace(folder / "file", "");
  for (const fs::path& place : {fs::path(), folder / "file", folder / "file" / "below", folder}) {
    BinaryCache cache(place);
    cache.Write("key", "binary");
    CHECK(!cache.Read("key"));
  }
  CHECK(CountFiles(folder) == 2);  // No draft is left.
}

TEST_CASE("the oldest files go at the first write, and again after many") {
  const fs::path folder = NewFolder("trimmed");
  BinaryCache roomy(folder);
  for (int hours = 1; hours <= 4; ++hours) {
    const std::string key = std::to_string(hours);
    roomy.Write(key, "binary");
    fs::last_write_time(folder / Digest(key), fs::file_time_type::clock::now() - std::chrono::hours(hours));
  }
  BinaryCache cache(folder, 3);
  cache.Write("new", "binary");
  for (const char* key : {"new", "1", "2"}) {
    CHECK(cache.Read(key));
  }
  CHECK(CountFiles(folder) == 3);
  for (size_t i = 0; i < BinaryCache::kWritesPerTrim; ++i) {
    cache.Write("later " + std::to_string(i), "binary");
  }
  CHECK(CountFiles(folder) == 3);
}

TEST_CASE("a reader never misses a binary that others are rewriting") {
  constexpr int kRounds = 40;
  constexpr size_t kSize = 1 << 17;
  BinaryCache cache(NewFolder("shared"));
  cache.Write("key", std::string(kSize, 'a'));
  std::vector<std::jthread> writers;
  for (const char letter : {'a', 'b'}) {
    writers.emplace_back([&cache, letter] {
      for (int round = 0; round < kRounds; ++round) {
        cache.Write("key", std::string(kSize, letter));
      }
    });
  }
  for (int round = 0; round < kRounds; ++round) {
    const std::string binary = cache.Read("key").value_or("");
    CHECK((binary == std::string(kSize, 'a') || binary == std::string(kSize, 'b')));
  }
}

TEST_CASE("the folder follows the first variable that is set") {
  setenv("NPUKIT_CACHE", "/own", 1);
  setenv("XDG_CACHE_HOME", "/xdg", 1);
  setenv("HOME", "/home", 1);
  CHECK(CacheFolder("chip") == "/own/chip");
  setenv("NPUKIT_CACHE", "", 1);
  CHECK(CacheFolder("chip") == "/xdg/npukit/chip");
  unsetenv("XDG_CACHE_HOME");
  CHECK(CacheFolder("chip") == "/home/.cache/npukit/chip");
  unsetenv("HOME");
  CHECK(CacheFolder("chip").empty());
}

}  // namespace
}  // namespace npukit::kit
