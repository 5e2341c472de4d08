#include "core/aten/device/graph.h"

#include <fstream>

#include "core/aten/device/bridge.h"
#include "core/runtime/language.h"
#include "core/runtime/waiting.h"

namespace npukit::aten {

Capture* Capture::Current(c10::DeviceIndex device) {
  return runtime::IsRunning() ? static_cast<Capture*>(DeviceOf(device).current_stream().capture.load()) : nullptr;
}

PhiloxState Capture::Draw(const at::Generator& generator) {
  std::lock_guard lock(mutex_);
  auto source = std::ranges::find(sources_, generator, &Source::generator);
  if (source == sources_.end()) source = sources_.insert(source, {generator, runtime::Randomness::New()});
  return {source->randomness->SeedStandIn(),
          source->randomness->OffsetStandIn(std::exchange(source->used, source->used + kOffsetsPerOp))};
}

void Capture::Run(std::span<const runtime::Location> places) {
  runtime::Stream& stream = device.current_stream();
  runtime::SubmitWhole(stream, [&] {
    std::lock_guard lock(mutex_);
    for (const auto& [generator, randomness, used] : sources_) {
      const PhiloxState state = Reserve(generator, c10::Device(kNpu, device.index), used / kOffsetsPerOp);
      randomness->seed = state.seed, randomness->offset = state.offset;
    }
    Replay(stream, places);
  });
}

void NpuGraph::capture_begin(at::MempoolId_t pool, at::GraphCaptureMode) {
  TORCH_CHECK(!capture_, "This graph has been captured already. Call reset() first, or make a new one.");
  ended_ = false;
  Translated([&] {
    capture_ = std::make_unique<Capture>(DeviceOf(-1).current_stream(), pool.second ? pool.second : Capture::NewPool());
  });
}

void NpuGraph::capture_end() {
  TORCH_CHECK(capture_ && !ended_, "capture_end() needs a capture_begin() before it.");
  capture_->End();
  ended_ = true;
}

Capture& NpuGraph::captured() const {
  TORCH_CHECK(capture_ && ended_, "The graph has had no successful capture.");
  return *capture_;
}

void NpuGraph::replay() {
  // A replay may wait with the graph locked, so no other must wait for that lock with the GIL.
  Translated([&] { runtime::run_blocking([&] { captured().Run(); }); });
}

void NpuGraph::debug_dump(const std::string& path) {
  const std::string text = captured().Print();
  TORCH_CHECK(std::ofstream(path) << text << std::flush, "Cannot write ", path);
}

}  // namespace npukit::aten

namespace at {
REGISTER_GRAPH_IMPL(NPU, npukit::aten::NpuGraph)
}
