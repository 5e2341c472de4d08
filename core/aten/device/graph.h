// Graphs as torch knows them: the runtime's, and the generators that their ops draw from.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/aten/device/generator.h"
#include "core/runtime/graph/graph.h"

namespace npukit::aten {

class Capture final : public runtime::Graph {
 public:
  using Graph::Graph;

  // Of the device's current stream, or null.
  static Capture* Current(c10::DeviceIndex device);

  // The share of the generator that some ops will have at each replay.
  runtime::RandomState Draw(const at::Generator& generator, int64_t ops);
  // On the current stream, with the numbers that the ops would get now.
  void Run(std::span<const runtime::Location> places = {});

  // Notes that a CPU scalar stands for a seed or an offset of this capture's.
  void Tag(const at::Tensor& scalar, runtime::RandomTag::Part part, const runtime::RandomState& state);
  std::optional<runtime::RandomTag> TagOf(const at::Tensor& scalar);

 private:
  struct DrawnGenerator {
    at::Generator generator;
    std::shared_ptr<runtime::RandomSource> source;
    int64_t ops = 0;
  };

  std::mutex mutex_;
  std::vector<DrawnGenerator> generators_;
  std::vector<std::pair<c10::Storage, runtime::RandomTag>> tagged_;
};

class NpuGraph {
 public:
  void capture_begin(at::MempoolId_t pool);
  void capture_end();
  void replay();
  void reset() { capture_.reset(); }
  at::MempoolId_t pool() const { return {0, captured().pool}; }
  void debug_dump(const std::string& path);

  Capture& captured() const;

 private:
  std::unique_ptr<Capture> capture_;
  bool ended_ = false;
};

}  // namespace npukit::aten
