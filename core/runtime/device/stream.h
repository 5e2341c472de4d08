#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string_view>

#include "core/runtime/device/backlog.h"
#include "core/runtime/device/event.h"
#include "core/runtime/device/observer.h"

namespace npukit::runtime {

// 0 lets the host wait for a stream in silence, 1 warns, and 2 throws.
NPUKIT_API extern std::atomic<int> sync_debug_mode;

// Where a stream's commands go while a graph is captured.
class NPUKIT_API CommandRecorder {
 public:
  // Throws for a command that a replay could not repeat.
  virtual void Record(Stream& stream, const Command& command) = 0;

 protected:
  ~CommandRecorder() = default;
};

// Why the driver declined a command. The text completes "... runs on the CPU, because".
using Refusal = std::optional<std::string>;

class NPUKIT_API Stream {
 public:
  Stream(Device& device, int id, int priority);
  Stream(const Stream&) = delete;

  // The one way by which a program's work reaches a graph that is being captured, or else the observers and the
  // driver. It counts launches, and waits if the backlog is full or NPUKIT_LAUNCH_BLOCKING is set. An interrupt of that
  // wait leaves the command queued.
  //
  // Only a ProgramLaunch or a DeviceCopy can be refused, and then nothing is queued.
  Refusal Submit(const Command& command);

  // These submit a command or two.
  void Wait(const Event& event);
  void Wait(Stream& other);
  void Sleep(std::chrono::nanoseconds duration);

  // As for an event.
  bool Poll() const;
  void Synchronize(const char* why = "Stream.synchronize") const;
  bool Query() const;
  void Drain() const;
  void AwaitBriefly() const;
  // Where the host waits, or would have to on CUDA: applies the sync debug mode, and throws during a capture.
  void AllowWait(const char* why) const;
  // Waits until the backlog has room. With `until_idle`, it also waits for all of it, and raises a fault.
  void HoldBack(bool until_idle);

  // False if the stream is being captured by another.
  bool BeginCapture(CommandRecorder& recorder);
  void EndCapture() { capture_ = nullptr; }
  CommandRecorder* capture() const { return capture_; }
  // Says that `what` cannot be captured.
  Error CaptureError(std::string_view what) const;
  // Throws that during a capture.
  void RefuseCapture(std::string_view what) const;

  std::string label() const;

  Device& device;
  const int id;
  const int priority;
  npukit_stream* const handle;

 private:
  // The graph that takes the command in the driver's place, if any.
  CommandRecorder* RecorderOf(const Command& command) const;

  Backlog backlog_{*this};
  std::atomic<CommandRecorder*> capture_{nullptr};
  std::atomic<Deadline> asleep_until_{};
};

}  // namespace npukit::runtime
