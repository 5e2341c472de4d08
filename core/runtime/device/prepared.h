// What a driver has made of a program or of a named kernel.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/abi/driver.h"
#include "core/runtime/device/names.h"

namespace npukit::runtime {

// Commands borrow these, and a graph shares their ownership.
struct LoadedProgram : std::enable_shared_from_this<LoadedProgram> {
  std::vector<npukit_instruction> instructions;
  npukit_program program{};
  std::shared_ptr<npukit_executable> handle;
  npukit_traits traits = {sizeof(npukit_traits), 0, 0};
  std::string refusal;     // Empty unless it was declined.
  bool may_split = false;  // Whether the device has programs, and these dtypes.
};

// A program that the driver has planned for one layout.
struct Binding : std::enable_shared_from_this<Binding> {
  std::shared_ptr<const LoadedProgram> program;  // Before `handle`, since it must outlive that.
  std::vector<int64_t> layout;                   // All that it depends on, as a key.
  std::shared_ptr<npukit_binding> handle;
  npukit_traits traits = {sizeof(npukit_traits), 0, 0};
  std::string refusal;  // Empty unless it was declined.
};

struct Plan : std::enable_shared_from_this<Plan> {
  Name* kernel = nullptr;
  double cost = 0;  // As a backlog counts.
  std::shared_ptr<npukit_plan> handle;
  npukit_traits traits = {sizeof(npukit_traits), 0, 0};
  std::string refusal;  // Empty unless it was declined.
};

}  // namespace npukit::runtime
