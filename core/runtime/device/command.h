// Everything that a stream can be given to do. Stream::Submit takes it to a graph, or to the observers and the driver.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <variant>

#include "core/runtime/device/prepared.h"
#include "core/runtime/device/random_state.h"

namespace npukit::runtime {

class Event;

// On whose behalf a command is given.
struct Op {
  Name* name;
  // False for an op with no CPU kernel. The interpreter then runs the arithmetic that the driver lacks.
  bool may_fall_back = true;
};

struct ProgramLaunch {
  // Whether the driver has declined the program, or this layout of it.
  bool IsDeclined() const { return !program->refusal.empty() || (binding && !binding->refusal.empty()); }
  bool IsDeterministic() const {
    return !program->traits.nondeterministic && !(binding && binding->traits.nondeterministic);
  }

  const LoadedProgram* program;
  uint16_t parallel_rank;
  std::span<const int64_t> sizes;
  std::span<const int64_t> maps;
  const Binding* binding = nullptr;  // Null if the driver has no bindings.
  npukit_buffer workspace = {};
};

struct KernelLaunch {
  const Plan* plan;
  npukit_buffer workspace;
};

// To the command's one buffer. A source that is not pinned has been read once the command is submitted.
struct Upload {
  const void* source;
  bool is_pinned;
};

// From the command's one buffer.
struct Download {
  void* target;
  bool is_awaited;  // Whether the host waits for it at once. Otherwise the target is pinned.
};

// To the command's first buffer, from its second.
struct DeviceCopy {
  bool leaves_device;  // Whether either is on another device than the stream.
};

// Of the command's one buffer. Its scalars are the pattern and the width, as driver.h has them.
struct MemoryFill {};

// Commands that the driver has made a graph of. Observers are given those one at a time instead.
struct GraphLaunch {
  npukit_graph* graph;
  double cost;  // Of them all.
};

struct EventRecord {
  Event* event;
};

struct EventWait {
  const Event* event;
};

// Holds back the stream's later work.
struct Delay {
  std::chrono::steady_clock::time_point until;
};

// Communication with other ranks. `queue` may submit commands of its own.
struct CollectiveCall {
  const std::function<npukit_status()>* queue;
  bool uses_driver;  // Whether that ends in the driver's launch_collective, and gives its status.
};

// Work that the host does in the device's place. `run` may submit commands of its own.
struct HostFallback {
  const std::function<void()>* run;
};

using Action = std::variant<ProgramLaunch, KernelLaunch, Upload, Download, DeviceCopy, MemoryFill, GraphLaunch,
                            EventRecord, EventWait, Delay, CollectiveCall, HostFallback>;

// It borrows all that it points to, so that making one allocates nothing.
struct NPUKIT_API Command {
  template <class Kind>
  bool Is() const {
    return std::holds_alternative<Kind>(action);
  }
  // Null if it is of another kind.
  template <class Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&action);
  }

  bool IsCopy() const { return Is<Upload>() || Is<Download>() || Is<DeviceCopy>(); }
  // Whether it only orders other commands.
  bool IsOrdering() const { return Is<EventRecord>() || Is<EventWait>() || Is<Delay>(); }
  // The name of its named kernel, or else of its op.
  const Name& KernelName() const;
  // What a driver is given for a ProgramLaunch.
  npukit_launch AbiLaunch() const;
  // What a driver is given for a binding or a named kernel, or for any command of a graph.
  npukit_kernel_launch AbiArguments() const;
  // Empty if it has none.
  npukit_buffer Workspace() const;
  // As a backlog counts.
  double Cost() const;
  // What it counts as a launch of, or null.
  Name* Counted() const;

  Op op;
  Action action;
  std::span<const npukit_buffer> buffers = {};
  std::span<const npukit_scalar> scalars = {};
  std::span<const RandomTag> random_tags = {};
};

}  // namespace npukit::runtime
