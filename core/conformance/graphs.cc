// The extension "graphs", against the same commands submitted one at a time.
#include <bit>
#include <numeric>

#include "core/abi/kernel_request.h"
#include "core/conformance/bound_program.h"
#include "core/conformance/checks.h"
#include "core/conformance/gate.h"
#include "core/conformance/samples.h"

namespace npukit::conformance {
namespace {

// Commands work on slots of one allocation. Each is a square of float32s that are small integers, so sums are exact.
constexpr int64_t kSide = 128;
constexpr int64_t kSlotElements = kSide * kSide;
constexpr uint64_t kSlotBytes = kSlotElements * sizeof(float);
constexpr uint64_t kSlots = 12;
constexpr uint64_t kFirstId = 100;

struct GraphStep {
  npukit_command_kind kind;
  std::shared_ptr<npukit_binding> binding;
  std::shared_ptr<npukit_plan> plan;
  std::vector<npukit_buffer> buffers;
  std::vector<npukit_scalar> scalars;
};

// A list of commands, of the kinds that the driver has.
class GraphScript {
 public:
  explicit GraphScript(Session& session) : session_(session), graphs_(session.Require<npukit_graphs>("graphs")) {}

  std::shared_ptr<npukit_allocation> NewMemory() const {
    std::vector<float> values(kSlots * kSlotElements);
    std::ranges::generate(values, [random = Random(1)]() mutable { return float(Pick(random, -1, 1)); });
    const auto bytes = std::as_bytes(std::span(values));
    return session_.Upload(Bytes(bytes.begin(), bytes.end()));
  }

  void AddCopy(int target, int source) {
    steps.push_back({NPUKIT_COMMAND_COPY, {}, {}, {Slot(target, NPUKIT_WRITE), Slot(source, NPUKIT_READ)}, {}});
  }

  void AddFill(int target, float value) {
    if (session_.Find<npukit_fills>("fills")) {
      const std::vector<npukit_scalar> scalars = {{.i = std::bit_cast<uint32_t>(value)}, {.i = sizeof value}};
      steps.push_back({NPUKIT_COMMAND_FILL, {}, {}, {Slot(target, NPUKIT_WRITE)}, scalars});
    }
  }

  // `write` is given the source's elements, which are one row, and the scalar. It gives the target's.
  void AddProgram(int target, int source, float scalar, const std::function<Value(Value, Value)>& write) {
    if (!session_.bindings) {
      return;
    }
    Trial trial({}, {kSlotElements});
    const Value x = trial.code.Load(trial.AddBuffer(NPUKIT_FLOAT32, kSlotElements, {1}));
    const Value result = write(x, trial.code.Argument(0, NPUKIT_FLOAT32));
    trial.code.Store(trial.AddBuffer(NPUKIT_FLOAT32, kSlotElements, {1}), result);
    trial.buffers = {Slot(source, NPUKIT_READ), Slot(target, NPUKIT_WRITE)};
    const auto executable = LoadProgram(session_, trial.code.program());
    if (!executable) {
      return;
    }
    if (const auto bound = Bind(session_, executable, trial.code.program(), trial.launch())) {
      workspace_size_ = std::max(workspace_size_, bound->workspace_size);
      steps.push_back({NPUKIT_COMMAND_BINDING, bound->handle, {}, trial.buffers, {{.f32 = scalar}}});
    }
  }

  void AddMatmul(int target, int left, int right) {
    if (!session_.driver.prepare_kernel) {
      return;
    }
    const int64_t sizes[] = {1, kSide, kSide};
    const int64_t strides[] = {kSlotElements, kSide, 1};
    const npukit_operand square = {NPUKIT_FLOAT32, 3, sizes, strides};
    const npukit_operand operands[] = {square, square, square, kernels::kAbsentOperand};
    const kernels::Request request(kernels::Matmul{}, {});
    const npukit_kernel kernel = request.With(operands);
    npukit_plan* plan = nullptr;
    npukit_traits traits = {sizeof traits, 0, 0};
    if (!session_.Accepted(session_.driver.prepare_kernel(0, &kernel, &plan, &traits), "prepare_kernel")) {
      return;
    }
    workspace_size_ = std::max(workspace_size_, traits.workspace_size);
    steps.push_back({NPUKIT_COMMAND_KERNEL,
                     {},
                     {plan, session_.driver.destroy_plan},
                     {Slot(target, NPUKIT_WRITE), Slot(left, NPUKIT_READ), Slot(right, NPUKIT_READ), {}},
                     {}});
  }

  void MoveTo(npukit_allocation* memory) {
    for (GraphStep& step : steps) {
      for (npukit_buffer& buffer : step.buffers) {
        buffer.allocation = buffer.extent > 0 ? memory : nullptr;
      }
    }
  }

  // Null if it was declined.
  std::shared_ptr<npukit_graph> Create() {
    npukit_graph* graph = nullptr;
    const npukit_status status = WithCommands([&](std::span<const npukit_command> commands) {
      return graphs_.create_graph(0, commands.data(), commands.size(), &graph);
    });
    if (!session_.Accepted(status, "create_graph")) {
      return nullptr;
    }
    return {graph, graphs_.destroy_graph};
  }

  // False if it was declined.
  bool Update(npukit_graph* graph, const std::vector<uint32_t>& changed) {
    const npukit_status status = WithCommands([&](std::span<const npukit_command> commands) {
      return graphs_.update_graph(graph, commands.data(), changed.data(), changed.size());
    });
    return session_.Accepted(status, "update_graph");
  }

  void Launch(npukit_stream* stream, npukit_graph* graph) const { CALL_IN(graphs_, launch_graph, stream, graph); }

  // On the session's stream, and with no graph.
  void SubmitEach() {
    WithCommands([&](std::span<const npukit_command> commands) {
      for (const npukit_command& command : commands) {
        ExpectCode(NPUKIT_OK, Submit(command), "a command outside a graph");
      }
      return npukit_status{};
    });
  }

  void ExpectAlike(npukit_allocation* actual, npukit_allocation* expected, const std::string& after) const {
    const Bytes ours = session_.Download(actual, kSlots * kSlotBytes);
    const Bytes theirs = session_.Download(expected, kSlots * kSlotBytes);
    const uint64_t wrong = std::ranges::mismatch(ours, theirs).in1 - ours.begin();
    Expect(wrong == ours.size(), "slot " + std::to_string(wrong / kSlotBytes) + " is wrong after " + after);
  }

  std::vector<GraphStep> steps;

 private:
  static npukit_buffer Slot(int slot, uint32_t access) { return {nullptr, slot * kSlotBytes, kSlotBytes, access, 0}; }

  // The list is only borrowed, so it is wiped after the call. All commands share one workspace.
  npukit_status WithCommands(const std::function<npukit_status(std::span<const npukit_command>)>& call) {
    if (!workspace_) {
      workspace_.emplace(PoisonedWorkspace(session_, workspace_size_));
    }
    std::vector<GraphStep> copies = steps;
    std::vector<npukit_kernel_launch> launches(copies.size());
    std::vector<npukit_command> commands;
    for (size_t i = 0; i < copies.size(); ++i) {
      const GraphStep& step = copies[i];
      const npukit_buffer workspace = step.binding || step.plan ? workspace_->buffer : npukit_buffer{};
      launches[i] = LaunchOf(kFirstId + i, step.buffers, step.scalars, workspace);
      commands.push_back({step.kind, 0, step.binding.get(), step.plan.get(), &launches[i]});
    }
    const npukit_status status = call(commands);
    for (GraphStep& step : copies) {
      std::ranges::fill(step.buffers, npukit_buffer{});
      std::ranges::fill(step.scalars, npukit_scalar{});
    }
    std::ranges::fill(launches, npukit_kernel_launch{});
    return status;
  }

  npukit_status Submit(const npukit_command& command) const {
    npukit_stream* stream = session_.stream.get();
    const npukit_buffer* buffers = command.launch->buffers;
    const npukit_scalar* scalars = command.launch->scalars;
    switch (command.kind) {
      case NPUKIT_COMMAND_BINDING: return session_.bindings->launch_binding(stream, command.binding, command.launch);
      case NPUKIT_COMMAND_KERNEL: return session_.driver.launch_kernel(stream, command.plan, command.launch);
      case NPUKIT_COMMAND_COPY:
        return session_.driver.copy_on_device(stream, buffers[0].allocation, buffers[0].offset, buffers[1].allocation,
                                              buffers[1].offset, buffers[0].extent);
      default:
        return session_.Find<npukit_fills>("fills")->fill(stream, buffers[0].allocation, buffers[0].offset,
                                                          buffers[0].extent, scalars[0].i, scalars[1].i);
    }
  }

  Session& session_;
  const npukit_graphs& graphs_;
  uint64_t workspace_size_ = 0;
  std::optional<Guarded> workspace_;
};

// Each command needs the one before it, and slot 0 changes with every launch. Slots from 8 on are left alone.
void AddChain(GraphScript& script) {
  script.AddFill(1, 2);
  script.AddMatmul(2, 0, 1);
  script.AddProgram(3, 2, 3, [](Value x, Value scalar) { return x - scalar; });
  script.AddCopy(4, 3);
  script.AddProgram(
      5, 4, 1, [](Value x, Value scalar) { return x.builder->Reduce(NPUKIT_SUM, minimum(abs(x), 2)) * scalar + x; });
  script.AddProgram(6, 5, 3, [](Value x, Value scalar) { return x % scalar; });
  script.AddCopy(7, 0);
  script.AddCopy(0, 6);
}

void GraphReplay(Session& session) {
  GraphScript script(session);
  AddChain(script);
  const auto actual = script.NewMemory();
  const auto expected = script.NewMemory();
  script.MoveTo(actual.get());
  auto graph = script.Create();
  if (!graph) {
    return;
  }
  script.ExpectAlike(actual.get(), expected.get(), "create_graph, which must run nothing");
  script.MoveTo(expected.get());
  script.SubmitEach();
  CALL(synchronize_stream, session.stream.get());
  script.Launch(session.NewStream().get(), graph.get());
  script.ExpectAlike(actual.get(), expected.get(), "a launch of a graph");

  script.SubmitEach();
  script.SubmitEach();
  const Gate gate(session);
  CALL(wait_event, session.stream.get(), gate.event.get());
  script.Launch(session.stream.get(), graph.get());
  script.Launch(session.stream.get(), graph.get());
  graph.reset();
  script.ExpectAlike(actual.get(), expected.get(), "two launches of a graph that was then destroyed");
  ++session.passed;
}

// Gives a step another scalar if it has one, and otherwise a source among the slots that are left alone.
void Alter(GraphStep& step) {
  if (step.kind == NPUKIT_COMMAND_FILL) {
    step.scalars[0].i = std::bit_cast<uint32_t>(-1.0F);
  } else if (step.kind == NPUKIT_COMMAND_BINDING) {
    step.scalars[0].f32 += 2;
  } else {
    step.buffers[1].offset = (kSlots - 1) * kSlotBytes;
  }
}

void GraphUpdates(Session& session) {
  GraphScript script(session);
  AddChain(script);
  const auto actual = script.NewMemory();
  const auto expected = script.NewMemory();
  auto first = script.NewMemory();
  script.MoveTo(first.get());
  const auto graph = script.Create();
  if (!graph) {
    return;
  }
  script.Launch(session.stream.get(), graph.get());
  first.reset();
  std::vector<uint32_t> all(script.steps.size());
  std::iota(all.begin(), all.end(), 0);
  script.MoveTo(actual.get());
  if (!script.Update(graph.get(), all)) {
    return;
  }
  for (const uint32_t place : all) {
    const Gate gate(session);
    script.MoveTo(expected.get());
    script.SubmitEach();
    CALL(wait_event, session.stream.get(), gate.event.get());
    script.Launch(session.stream.get(), graph.get());
    Alter(script.steps[place]);
    script.MoveTo(actual.get());
    if (!script.Update(graph.get(), {place})) {
      return;
    }
    script.ExpectAlike(actual.get(), expected.get(),
                       "an update of command " + std::to_string(place) + " while a launch was queued");
    script.Launch(session.stream.get(), graph.get());
    script.MoveTo(expected.get());
    script.SubmitEach();
    script.ExpectAlike(actual.get(), expected.get(), "an update of command " + std::to_string(place));
    ++session.passed;
  }
}

void GraphFaults(Session& session) {
  GraphScript script(session);
  session.Require<npukit_bindings>("bindings");
  script.AddCopy(1, 0);
  const uint64_t id = kFirstId + script.steps.size();
  script.AddProgram(2, 1, 1, [](Value x, Value scalar) {
    x.builder->Assert(x < scalar, 42);
    return x;
  });
  script.AddProgram(3, 2, 1, [](Value x, Value scalar) { return x + scalar; });
  const auto memory = script.NewMemory();
  script.MoveTo(memory.get());
  const auto graph = session.declined == 0 ? script.Create() : nullptr;
  if (!graph) {
    return;
  }
  for (int launch = 0; launch < 2; ++launch) {
    script.Launch(session.stream.get(), graph.get());
    CALL(synchronize_stream, session.stream.get());
    npukit_fault fault{};
    CALL(take_fault, 0, &fault);
    Expect(fault.kind == NPUKIT_FAULT_ASSERTION && fault.launch_id == id,
           "a graph's fault has kind " + std::to_string(fault.kind) + " and launch " + std::to_string(fault.launch_id) +
               ", not a failed assertion in " + std::to_string(id));
  }
  ++session.passed;
}

}  // namespace

void AddGraphChecks(Checks& checks) {
  checks.insert(checks.end(), {{"additions.graphs.replay", 0, GraphReplay},
                               {"additions.graphs.updates", 0, GraphUpdates},
                               {"additions.graphs.faults", 0, GraphFaults}});
}

}  // namespace npukit::conformance
