#include "core/conformance/trials.h"

#include "core/conformance/bound_program.h"
#include "core/conformance/shrinking.h"
#include "core/vm/facts.h"

namespace npukit::conformance {
namespace {

using std::to_string;

double ElementOf(DType dtype, const std::byte* address) {
  return vm::AsDouble(vm::ValueType(dtype), vm::ReadElement(dtype, address));
}

std::string Show(DType dtype, const std::byte* address) {
  if (!vm::IsFloat(dtype)) return to_string(dtype == NPUKIT_BOOL ? int(*address) : vm::ReadElement(dtype, address).i);
  char text[32];
  return {text, size_t(std::snprintf(text, sizeof text, "%.*g", dtype == NPUKIT_FLOAT64 ? 17 : 9,
                                     ElementOf(dtype, address)))};
}

bool Agree(DType dtype, const std::byte* ours, const std::byte* reference, Tolerance tolerance) {
  if (std::memcmp(ours, reference, vm::SizeOf(dtype)) == 0) return true;
  if (!vm::IsFloat(dtype)) return false;
  const double a = ElementOf(dtype, ours), b = ElementOf(dtype, reference),
               size = std::max(std::abs(b), tolerance.scale);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  if (tolerance.ulps == 0 || std::isinf(b)) return false;
  const bool single = dtype != NPUKIT_FLOAT64;
  const double unit = size == 0 ? 0 : std::ldexp(single ? 0x1p-23 : 0x1p-52, std::ilogb(size));
  return std::abs(a - b) <= std::max(tolerance.ulps * unit, single ? 0x1p-126 : 0x1p-1022);
}

std::string List(std::span<const int64_t> numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + to_string(number);
  return "[" + text + "]";
}

std::string Describe(const Trial& trial) {
  const npukit_launch launch = trial.launch();
  const npukit_program program = trial.code.program();
  const std::span sizes(trial.sizes);
  std::string text = vm::Print(program) + "rows " + List(sizes.first(trial.parallel_rank)) + ", elements " +
                     List(sizes.subspan(trial.parallel_rank));
  for (const vm::Instruction& instruction : vm::Instructions(program)) {
    if (!vm::UsesMap(instruction.opcode)) continue;
    const int64_t* map = vm::MapOf(launch, instruction.map);
    text += "\nm" + to_string(instruction.map) + ": offset " + to_string(map[0]) + ", strides " +
            List({map + 1, sizes.size()});
    if (instruction.opcode != NPUKIT_OP_LOAD || vm::IsGuarded(instruction) || std::ranges::count(sizes, 0)) continue;
    const auto dtype = DType(instruction.dtype);
    text += "; b" + to_string(instruction.slot) + "[" + to_string(map[0]) + "] is " +
            Show(dtype, &trial.memory[instruction.slot][map[0] * vm::SizeOf(dtype)]);
  }
  return text;
}

// What is wrong, which is "" if nothing is. Null if it was declined.
std::optional<std::string> FindProblem(Session& session, const Trial& trial, Tolerance tolerance) try {
  const auto result = RunOnDriver(session, trial);
  if (!result) return {};
  const auto& [actual, fault] = *result;
  const auto [expected, expected_fault] = trial.Reference();
  // Which of several faults comes first is open.
  if (!fault.kind != !expected_fault.kind)
    return "the fault is of kind " + to_string(fault.kind) + ", not " + to_string(expected_fault.kind);
  for (size_t buffer = 0; buffer < actual.size(); ++buffer) {
    const DType dtype = trial.dtypes[buffer];
    for (size_t at = 0; at < actual[buffer].size(); at += vm::SizeOf(dtype)) {
      if (Agree(dtype, &actual[buffer][at], &expected[buffer][at], tolerance)) continue;
      return "b" + to_string(buffer) + "[" + to_string(at / vm::SizeOf(dtype)) + "] is " +
             Show(dtype, &actual[buffer][at]) + ", not " + Show(dtype, &expected[buffer][at]);
    }
  }
  return "";
} catch (const Failure& failure) {
  return failure.what();
}

}  // namespace

std::optional<std::pair<Trial::Memory, npukit_fault>> RunOnDriver(Session& session, const Trial& trial) {
  const npukit_driver& driver = session.driver;
  const npukit_program program = trial.code.program();
  const vm::ProgramFacts facts(program);
  if (facts.required_dtypes & ~session.info.dtypes) {
    session.lacks_dtype = true;
    return {};
  }
  session.options.announce(Describe(trial));
  std::shared_ptr<npukit_executable> executable = LoadProgram(session, program);
  if (!executable) return {};

  const auto& accesses = facts.buffer_accesses;
  std::vector<Guarded> guarded;
  std::vector<npukit_buffer> buffers;
  for (size_t i = 0; i < program.buffer_count; ++i) {
    const uint64_t alignment = session.aligns_buffers ? NPUKIT_VECTOR_BYTES : vm::SizeOf(trial.dtypes[i]);
    guarded.emplace_back(session, accesses[i] ? trial.memory[i] : Bytes(), alignment, accesses[i]);
    buffers.push_back(guarded.back().buffer);
  }
  // Arguments are only borrowed, so these copies are wiped after the call.
  Numbers sizes = trial.sizes, maps = trial.maps;
  npukit_launch launch = trial.launch();
  launch.sizes = sizes.data(), launch.maps = maps.data(), launch.buffers = buffers.data();
  std::optional<Guarded> workspace;
  if (session.bindings) {
    const std::optional<BoundProgram> bound = Bind(session, executable, program, launch);
    if (!bound) return {};
    workspace.emplace(PoisonedWorkspace(session, bound->workspace_size));
    const auto arguments = LaunchOf(launch.id, buffers, {launch.scalars, program.scalar_count}, workspace->buffer);
    CALL_IN(*session.bindings, launch_binding, session.stream.get(), bound->handle.get(), &arguments);
  } else if (!session.Accepted(driver.launch_program(session.stream.get(), executable.get(), &launch),
                               "launch_program")) {
    return {};
  }
  std::ranges::fill(sizes, 0), std::ranges::fill(maps, 0), std::ranges::fill(buffers, npukit_buffer{});
  executable.reset();

  npukit_fault fault{}, second{};
  CALL(synchronize_stream, session.stream.get());
  CALL(take_fault, 0, &fault);
  CALL(take_fault, 0, &second);
  Expect(second.kind == NPUKIT_NO_FAULT, "take_fault gave a fault, and did not forget it");
  if (workspace) workspace->Read("the workspace");
  Trial::Memory memory = trial.memory;
  for (size_t i = 0; i < guarded.size(); ++i) {
    if (accesses[i]) memory[i] = guarded[i].Read("b" + to_string(i));
  }
  ++session.passed;
  return {{std::move(memory), fault}};
}

void CheckTrial(Session& session, const Trial& trial, Tolerance tolerance) {
  // A binding may have other code for aligned buffers. A fixed turn would always give a layout the same of the two.
  session.aligns_buffers = session.bindings && session.alignment_choices() % 3 != 0;
  const std::optional<std::string> problem = FindProblem(session, trial, tolerance);
  if (!problem) {
    const std::vector<int> effects = EffectsOf(trial);
    for (const int effect : effects) {
      if (const auto part = Keeping(trial, {effect}); EffectsOf(*part).size() < effects.size())
        CheckTrial(session, *part, tolerance);
    }
  } else if (!problem->empty()) {
    std::string last = *problem;
    const auto smallest = Shrink(trial, [&](const Trial& smaller) {
      const std::string found = FindProblem(session, smaller, tolerance).value_or("");
      return !found.empty() && (last = found, true);
    });
    throw Failure(last + "\n" + Describe(*smallest) + (session.aligns_buffers ? "\nThe buffers are aligned." : ""));
  }
}

}  // namespace npukit::conformance
