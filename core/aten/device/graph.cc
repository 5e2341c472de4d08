#include "core/aten/device/graph.h"

#include <fstream>

#include "core/aten/device/bridge.h"
#include "core/aten/torch_compat.h"
#include "core/runtime/device/batch.h"
#include "core/runtime/device/language.h"

namespace npukit::aten {

Capture* Capture::Current(c10::DeviceIndex device) {
  return runtime::IsRunning() ? static_cast<Capture*>(DeviceOf(device).current_stream().capture()) : nullptr;
}

runtime::RandomState Capture::Draw(const at::Generator& generator, int64_t ops) {
  const std::lock_guard lock(mutex_);
  auto drawn = std::ranges::find(generators_, generator, &DrawnGenerator::generator);
  if (drawn == generators_.end()) {
    drawn = generators_.insert(drawn, {generator, std::make_shared<runtime::RandomSource>()});
  }
  const int64_t offset = drawn->ops * kOffsetsPerOp;
  drawn->ops += ops;
  return {0, offset, drawn->source};
}

void Capture::Run(std::span<const runtime::Location> places) {
  runtime::SubmitTogether([&] {
    const std::lock_guard lock(mutex_);
    for (const auto& [generator, source, ops] : generators_) {
      source->set_state(Reserve(generator, c10::Device(kNpu, device.index), ops));
    }
    Replay(device.current_stream(), places);
  });
}

void Capture::Tag(const at::Tensor& scalar, runtime::RandomTag::Part part, const runtime::RandomState& state) {
  const std::lock_guard lock(mutex_);
  tagged_.emplace_back(scalar.storage(), runtime::RandomTag{0, part, state});
}

std::optional<runtime::RandomTag> Capture::TagOf(const at::Tensor& scalar) {
  const std::lock_guard lock(mutex_);
  for (const auto& [storage, tag] : tagged_) {
    if (storage.is_alias_of(scalar.storage())) {
      return tag;
    }
  }
  return std::nullopt;
}

void NpuGraph::capture_begin(at::MempoolId_t pool) {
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

NPUKIT_REGISTER_GRAPH(npukit::aten::NpuGraph)
