#include "core/drivers/cuda/tests/doubles/libcuda/streams.h"

#include <algorithm>
#include <cfenv>
#include <condition_variable>
#include <cstdio>
#include <thread>
#include <vector>

#include "core/drivers/cuda/tests/doubles/libcuda/memory.h"

namespace npukit::cuda::doubles {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLateStart{1};
constexpr std::chrono::microseconds kBriefWait{500};
constexpr size_t kLongestQueue = 1024;

struct Engine {
  std::vector<CUstream> busy;  // The one that was given work last is at the end.
  std::condition_variable wakes_thread;
  std::condition_variable wakes_hosts;
  bool is_awaited = false;
  bool has_thread = false;
};

Engine& engine = *new Engine;

CUstream NextStream() {
  const auto found = std::find_if(engine.busy.rbegin(), engine.busy.rend(), [](CUstream stream) {
    const std::shared_ptr<Marker>& marker = stream->tasks.front().waits_for;
    return !marker || marker->is_passed;
  });
  return *found;
}

CUresult RunWork(const std::function<void()>& work) {
  try {
    OpenDeviceMemory();
    work();
    return CUDA_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "CUDA double: %s\n", error.what());
    const auto* refusal = dynamic_cast<const Refusal*>(&error);
    return refusal ? refusal->result : CUDA_ERROR_LAUNCH_FAILED;
  }
}

void RunFirstTask(CUstream stream, std::unique_lock<std::mutex>& lock) {
  Task task = std::move(stream->tasks.front());
  if (task.work && stream->context->sticky_error == CUDA_SUCCESS) {
    lock.unlock();
    const CUresult result = RunWork(task.work);
    task.work = nullptr;
    lock.lock();
    stream->context->sticky_error = result;
  }
  stream->tasks.pop_front();
  if (task.passes) {
    *task.passes = {.is_passed = true, .time = Clock::now()};
    engine.wakes_hosts.notify_all();
  }
  if (stream->tasks.empty()) {
    std::erase(engine.busy, stream);
    if (stream->is_destroyed) {
      delete stream;
    }
  }
}

void RunEngine() {
  std::fesetenv(FE_DFL_ENV);
  std::unique_lock lock(StateMutex());
  while (true) {
    engine.wakes_thread.wait(lock, [] { return !engine.busy.empty(); });
    engine.wakes_thread.wait_for(lock, kLateStart, [] { return engine.is_awaited; });
    while (!engine.busy.empty()) {
      RunFirstTask(NextStream(), lock);
    }
    engine.is_awaited = false;
  }
}

template <class Wait>
void WaitAsHost(const Marker& marker, const Wait& wait) {
  if (marker.is_passed) {
    return;
  }
  engine.is_awaited = true;
  engine.wakes_thread.notify_one();
  std::unique_lock lock(StateMutex(), std::adopt_lock);
  wait(lock, [&] { return marker.is_passed; });
  lock.release();
}

}  // namespace

CUstream_st& StreamOf(CUstream handle) {
  CUcontext context = CurrentContext();
  if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
    if (!context->default_stream) {
      context->default_stream = new CUstream_st;
      context->default_stream->context = context;
    }
    return *context->default_stream;
  }
  CUstream_st& stream = Handles<CUstream_st>::Get(handle);
  Require(stream.context == context, CUDA_ERROR_INVALID_HANDLE, "the stream is of another context than the current");
  return stream;
}

void RefuseCapture(CUstream_st& stream) {
  if (stream.capture) {
    stream.is_capture_ruined = true;
    throw Refusal(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
  }
}

void Push(CUstream_st& stream, Task task) {
  if (!engine.has_thread) {
    std::thread(RunEngine).detach();
    engine.has_thread = true;
  }
  if (engine.busy.empty()) {
    engine.wakes_thread.notify_one();
  }
  if (task.work || stream.tasks.empty()) {
    std::erase(engine.busy, &stream);
    engine.busy.push_back(&stream);
  }
  const bool is_full = stream.tasks.size() >= kLongestQueue && task.work;
  stream.tasks.push_back(std::move(task));
  if (is_full) {
    Await(*PushMarker(stream));
  }
}

std::shared_ptr<Marker> PushMarker(CUstream_st& stream) {
  auto marker = std::make_shared<Marker>();
  Push(stream, {.passes = marker});
  return marker;
}

void Await(const Marker& marker) {
  WaitAsHost(marker, [](auto& lock, auto is_passed) { engine.wakes_hosts.wait(lock, is_passed); });
}

void AwaitBriefly(const Marker& marker) {
  WaitAsHost(marker, [](auto& lock, auto is_passed) { engine.wakes_hosts.wait_for(lock, kBriefWait, is_passed); });
}

void AwaitContext(CUcontext context) {
  std::vector<std::shared_ptr<Marker>> ends;
  for (CUstream stream : std::vector(engine.busy)) {
    if (stream->context == context) {
      ends.push_back(PushMarker(*stream));
    }
  }
  for (const auto& end : ends) {
    Await(*end);
  }
}

}  // namespace npukit::cuda::doubles

using namespace npukit::cuda::doubles;

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return Call(__func__, [&] {
    Require(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "the double has no blocking streams");
    CUcontext context = CurrentContext();
    *stream = Handles<CUstream_st>::Add(new CUstream_st);
    (*stream)->context = context;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return Call(__func__, [&] {
    Handles<CUstream_st>::Forget(stream);
    stream->is_destroyed = true;
    if (stream->tasks.empty()) {
      delete stream;
    }
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return Call(__func__, [&] {
    CUstream_st& stream = StreamOf(handle);
    RefuseCapture(stream);
    Require(stream.tasks.empty(), CUDA_ERROR_NOT_READY);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return Call(__func__, [&] {
    CUstream_st& stream = StreamOf(handle);
    RefuseCapture(stream);
    if (!stream.tasks.empty()) {
      Await(*PushMarker(stream));
    }
    CurrentContext();
  });
}
