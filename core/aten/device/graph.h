// Graphs as torch knows them: the runtime's, and the generators that their ops draw from.
#pragma once

#include <ATen/core/GraphImplInterface.h>

#include "core/aten/device/generator.h"
#include "core/runtime/graph.h"

namespace npukit::aten {

class Capture final : public runtime::Graph {
 public:
  using Graph::Graph;

  // Of the device's current stream, or null.
  static Capture* Current(c10::DeviceIndex device);

  // Stand-ins for an op's share of the generator.
  PhiloxState Draw(const at::Generator& generator);
  // On the current stream, with the numbers that the ops would get now.
  void Run(std::span<const runtime::Location> places = {});

 private:
  struct Source {
    at::Generator generator;
    std::shared_ptr<runtime::Randomness> randomness;
    int64_t used = 0;
  };

  std::mutex mutex_;
  std::vector<Source> sources_;
};

class NpuGraph final : public at::GraphImplInterface {
 public:
  explicit NpuGraph(const at::GraphImplArgs& = {}) {}

  void capture_begin(at::MempoolId_t pool, at::GraphCaptureMode = {}) override;
  void capture_end() override;
  void instantiate() override { captured(); }
  void replay() override;
  void reset() override { capture_.reset(); }
  at::MempoolId_t pool() const override { return {0, captured().pool}; }
  void enable_debug_mode() override {}
  void debug_dump(const std::string& path) override;

  Capture& captured() const;

 private:
  std::unique_ptr<Capture> capture_;
  bool ended_ = false;
};

}  // namespace npukit::aten
