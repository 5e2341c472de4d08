// What the environment asks of the runtime. Python reads and checks the variables and the profile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace npukit::runtime {

inline constexpr int kMaxDevices = 64;

struct Profile {
  std::string name;     // Empty for no profile.
  uint64_t memory = 0;  // 0 for all that the device has.
  uint32_t without_dtypes = 0;
  std::vector<std::string> without_kernels;  // "*" is every named kernel, and "programs" is tier 1.
  bool host_addressable = true;
  double jitter = 0;  // The longest delay, in seconds.
};

struct Settings {
  std::string driver;  // The path of its library.
  uint32_t devices = 1;
  uint32_t threads = 1;
  std::vector<uint32_t> cores;  // For the driver's threads. With none, they inherit their creator's.
  std::optional<std::vector<uint32_t>> visible_devices;
  bool launch_blocking = false;
  bool sanitizer = false;
  bool report = false;
  bool injects_faults = false;
  Profile profile;
};

}  // namespace npukit::runtime
