#include "core/runtime/device/error.h"

#include <cstdio>

#include "core/runtime/device/process.h"

namespace npukit::runtime {

std::atomic<bool> has_lost_a_device{false};

void ThrowStatus(npukit_status status, const char* action) {
  ParkIfExiting();
  if (status.code == NPUKIT_DEVICE_LOST) {
    has_lost_a_device = true;
  }
  const std::string cause = status.message ? status.message : "status " + std::to_string(status.code);
  if (status.code == NPUKIT_DECLINED) {
    throw Declined("the driver declined to " + std::string(action) + ": " + cause);
  }
  const Error::Kind kind = status.code == NPUKIT_OUT_OF_MEMORY ? Error::kOutOfMemory : Error::kRuntime;
  throw Error(kind, "The npu driver failed to " + std::string(action) + ": " + cause);
}

std::string FormatSize(uint64_t bytes) {
  constexpr int kBase = 1024;
  if (bytes < kBase) {
    return std::to_string(bytes) + " bytes";
  }
  double size = double(bytes) / kBase;
  const char* unit = "KMGTPE";
  while (size >= kBase) {
    size /= kBase;
    ++unit;
  }
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %ciB", size, *unit);
  return text;
}

}  // namespace npukit::runtime
