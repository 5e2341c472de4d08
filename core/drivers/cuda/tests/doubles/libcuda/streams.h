// Streams, and the one thread that does their work. It starts late unless the host waits, and prefers the stream that
// was given work last, so that a missing wait gives a wrong result. Callers hold the lock, which a wait gives up.
#pragma once

#include <chrono>
#include <deque>
#include <memory>

#include "core/drivers/cuda/tests/doubles/libcuda/state.h"

namespace npukit::cuda::doubles {

// A place in a stream.
struct Marker {
  bool is_passed = false;
  std::chrono::steady_clock::time_point time;
};

struct Task {
  std::function<void()> work = nullptr;
  std::shared_ptr<Marker> waits_for = nullptr;
  std::shared_ptr<Marker> passes = nullptr;
};

// The stream, or the default one that the handle stands for. It must be of the current context.
CUstream_st& StreamOf(CUstream handle);
// Ruins a capture, and refuses.
void RefuseCapture(CUstream_st& stream);

void Push(CUstream_st& stream, Task task);
std::shared_ptr<Marker> PushMarker(CUstream_st& stream);
void Await(const Marker& marker);
// For at most a moment, which spares the CPU of a caller who polls.
void AwaitBriefly(const Marker& marker);
void AwaitContext(CUcontext context);

}  // namespace npukit::cuda::doubles

struct CUstream_st {
  CUcontext context = nullptr;
  std::deque<npukit::cuda::doubles::Task> tasks;  // The first stays while it runs.
  CUgraph capture = nullptr;
  bool is_capture_ruined = false;
  bool is_destroyed = false;
};
