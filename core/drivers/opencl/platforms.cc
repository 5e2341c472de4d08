#include "core/drivers/opencl/platforms.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace npukit::opencl {
namespace {

using Platforms = std::vector<cl_platform_id>;

constexpr char kVariable[] = "NPUKIT_OPENCL_PLATFORM";

// The answer to one of the clGet...IDs calls, to which finding none is an error.
template <class Id, class Get, class... Args>
std::vector<Id> List(Get get, Args... args) {
  cl_uint count = 0;
  if (get(args..., 0, nullptr, &count) != CL_SUCCESS || count == 0) {
    return {};
  }
  std::vector<Id> ids(count);
  Check(get(args..., count, ids.data(), nullptr), "query");
  return ids;
}

std::string NameOf(cl_platform_id platform) { return Ask<std::string>(cl.GetPlatformInfo, platform, CL_PLATFORM_NAME); }

Platforms Matching(const Platforms& all, const std::string& choice) {
  const bool is_number = choice.find_first_not_of("0123456789") == std::string::npos;
  Platforms matching;
  std::string choices;
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string number = std::to_string(i);
    const std::string name = NameOf(all[i]);
    const bool matches = is_number ? choice == number : strcasestr(name.c_str(), choice.c_str()) != nullptr;
    if (matches) {
      matching.push_back(all[i]);
    }
    choices += (i ? ", " : "") + number + " (" + name + ")";
  }
  if (!matching.empty()) {
    return matching;
  }
  throw Failure(NPUKIT_INVALID, std::string(kVariable) + " is \"" + choice +
                                    "\". Choose a platform by its number or a part of its name: " + choices + ".");
}

}  // namespace

std::vector<cl_device_id> ChooseDevices() {
  Platforms platforms = List<cl_platform_id>(cl.GetPlatformIDs);
  const char* choice = std::getenv(kVariable);
  const bool is_chosen = choice && *choice && !platforms.empty();
  if (is_chosen) {
    platforms = Matching(platforms, choice);
  }
  for (const cl_device_type type : {cl_device_type{CL_DEVICE_TYPE_GPU}, cl_device_type{CL_DEVICE_TYPE_ALL}}) {
    for (const cl_platform_id platform : platforms) {
      if (auto devices = List<cl_device_id>(cl.GetDeviceIDs, platform, type); !devices.empty()) {
        return devices;
      }
    }
  }
  if (is_chosen) {
    throw Failure(NPUKIT_DEVICE_LOST,
                  std::string(kVariable) + " chooses " + NameOf(platforms[0]) + ", which has no device.");
  }
  throw Failure(NPUKIT_DEVICE_LOST,
                "the OpenCL loader finds no device. Install your GPU's OpenCL driver, or else PoCL. "
                "On Debian and Ubuntu: apt install pocl-opencl-icd");
}

}  // namespace npukit::opencl
