#include "core/runtime/tests/fixture.h"

#include <cstdlib>

#include "core/runtime/debug/instrument.h"
#include "core/runtime/launch/launch.h"
#include "core/runtime/memory/copies.h"
#include "core/vm/builder.h"

namespace npukit::runtime {
namespace {

Settings TestSettings() {
  Settings settings;
  settings.driver = std::getenv("HOST_DRIVER");
  settings.devices = 2;
  settings.threads = 2;
  settings.profile.name = "test";
  settings.profile.memory = 64 * kMiB;
  settings.profile.without_dtypes = vm::Bit(NPUKIT_FLOAT64);
  settings.profile.host_addressable = false;
  settings.profile.jitter = 1e-4;
  return settings;
}

}  // namespace

Device& Npu(int index) {
  static std::once_flag once;
  std::call_once(once, [] {
    Configure(TestSettings, Instrument);
    Start();
    std::atexit(Shutdown);
  });
  return GetDevice(index);
}

OwnedBlock Allocate(uint64_t size, Stream& stream) { return AllocateOn(stream, size); }

void Write(Stream& stream, const Block& block, int64_t value) {
  CopyToDevice(stream, block.location(), &value, sizeof value);
}

int64_t Read(Stream& stream, const Block& block) {
  int64_t value = 0;
  CopyToHost(stream, &value, block.location(), sizeof value, false);
  return value;
}

void Increment(Stream& stream, const Block& block, int64_t limit, vm::DType dtype) {
  vm::Builder code;
  const vm::Value x = code.Load({0, 0, dtype});
  const vm::Value is_below = code.CheckIndex(x, code.Cast(limit, NPUKIT_INT64), false);
  code.Store({0, 0, dtype, NPUKIT_ROW, {}, is_below}, x + 1);
  const int64_t map = 0;
  const npukit_buffer buffer = block.location().Buffer(sizeof(int64_t), NPUKIT_READ | NPUKIT_WRITE);
  const npukit_launch launch = {sizeof launch, 0, 0, 0, nullptr, &map, &buffer, nullptr};
  LaunchProgram(stream, {&Intern("increment")}, code.program(), launch);
}

}  // namespace npukit::runtime
