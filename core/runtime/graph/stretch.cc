#include "core/runtime/graph/stretch.h"

#include <map>
#include <utility>

#include "core/runtime/device/device.h"
#include "core/runtime/launch/handles.h"

namespace npukit::runtime {
namespace {

// One command gains nothing from being a graph.
constexpr size_t kShortestGraph = 2;

// It has no arguments yet. Null for a command that a driver's graph cannot hold.
std::optional<npukit_command> AbiCommandOf(const Command& command) {
  if (const auto* launch = command.As<ProgramLaunch>(); launch && launch->binding && !launch->IsDeclined()) {
    return npukit_command{NPUKIT_COMMAND_BINDING, 0, launch->binding->handle.get(), nullptr, nullptr};
  }
  if (const auto* launch = command.As<KernelLaunch>()) {
    return npukit_command{NPUKIT_COMMAND_KERNEL, 0, nullptr, launch->plan->handle.get(), nullptr};
  }
  if (command.Is<DeviceCopy>()) {
    return npukit_command{NPUKIT_COMMAND_COPY, 0, nullptr, nullptr, nullptr};
  }
  if (command.Is<MemoryFill>()) {
    return npukit_command{NPUKIT_COMMAND_FILL, 0, nullptr, nullptr, nullptr};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Stretch> Stretch::Divide(const Device& device, std::deque<RecordedCommand>& commands) {
  std::vector<Stretch> stretches;
  for (RecordedCommand& recorded : commands) {
    const std::optional<npukit_command> description = device.graphs ? AbiCommandOf(recorded.command()) : std::nullopt;
    if (stretches.empty() || stretches.back().may_be_graph_ != description.has_value()) {
      stretches.emplace_back().may_be_graph_ = description.has_value();
    }
    stretches.back().commands_.push_back(&recorded);
    if (description) {
      stretches.back().descriptions_.push_back(*description);
    }
  }
  for (Stretch& stretch : stretches) {
    stretch.may_be_graph_ = stretch.descriptions_.size() >= kShortestGraph;
    if (stretch.may_be_graph_) {
      stretch.Describe();
    }
  }
  return stretches;
}

void Stretch::Describe() {
  std::map<Name*, int64_t> counts;
  arguments_.resize(commands_.size());
  for (size_t i = 0; i < commands_.size(); ++i) {
    const Command& command = commands_[i]->command();
    arguments_[i] = command.AbiArguments();
    descriptions_[i].launch = &arguments_[i];
    cost_ += command.Cost();
    if (Name* counted = command.Counted()) {
      ++counts[counted];
    }
  }
  launch_counts_.assign(counts.begin(), counts.end());
}

bool Stretch::BringUpToDate(const Device& device) {
  std::vector<uint32_t> changed;
  for (uint32_t i = 0; i < commands_.size(); ++i) {
    commands_[i]->Reseed();
    if (std::exchange(commands_[i]->has_changed, false)) {
      changed.push_back(i);
    }
  }
  if (graph_ && changed.empty()) {
    return true;
  }
  // After a failure there is none, so the next replay starts again.
  std::shared_ptr<npukit_graph> graph = std::exchange(graph_, nullptr);
  npukit_graph* created = nullptr;
  const npukit_status status =
      graph ? device.graphs->update_graph(graph.get(), descriptions_.data(), changed.data(), changed.size())
            : device.graphs->create_graph(device.ordinal, descriptions_.data(), descriptions_.size(), &created);
  // The commands themselves need no more memory.
  if (status.code == NPUKIT_DECLINED || status.code == NPUKIT_OUT_OF_MEMORY) {
    return false;
  }
  Check(status, graph ? "update a graph" : "create a graph");
  graph_ = graph ? std::move(graph) : Own(created, device.graphs->destroy_graph);
  return true;
}

void Stretch::Replay(Stream& stream) {
  // A capture and the observers need each command.
  const bool wants_graph = may_be_graph_ && !stream.capture() && stream_observers.empty();
  if (wants_graph) {
    may_be_graph_ = BringUpToDate(stream.device);
  }
  if (!wants_graph || !may_be_graph_) {
    for (RecordedCommand* command : commands_) {
      command->Replay(stream);
    }
    return;
  }
  static Name& name = Intern("replay a graph");
  stream.Submit({.op = {&name}, .action = GraphLaunch{graph_.get(), cost_}});
  for (const auto& [counted, count] : launch_counts_) {
    counted->launches.fetch_add(count, std::memory_order_relaxed);
  }
}

}  // namespace npukit::runtime
