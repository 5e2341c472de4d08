// What the extension "bindings" promises beyond the trials of programs, which all go through it.
#include <array>
#include <future>

#include "core/conformance/bound_program.h"
#include "core/conformance/checks.h"
#include "core/conformance/trials.h"

namespace npukit::conformance {
namespace {

// Few enough rows, and long enough, for a driver to want a second pass and so a workspace.
constexpr int64_t kFewRows = 2;
constexpr int64_t kLongRow = 70001;

// The sum of each row, times a scalar. Its inputs are small integers, so any order of summing is exact.
class ScaledSums {
 public:
  explicit ScaledSums(Session& session) : session_(session) {
    session.Require<npukit_bindings>("bindings");
    vm::Builder& code = trial_.code;
    const Value x = code.Load(trial_.AddBuffer(NPUKIT_FLOAT32, kFewRows * kLongRow, {kLongRow, 1}));
    const Value scaled = code.Reduce(NPUKIT_SUM, x) * code.Argument(0, NPUKIT_FLOAT32);
    code.Store(trial_.AddBuffer(NPUKIT_FLOAT32, kFewRows, {1, 0}), scaled);
    trial_.buffers[0].access = NPUKIT_READ;
    trial_.buffers[1].access = NPUKIT_WRITE;
    if (const auto executable = LoadProgram(session, code.program())) {
      bound_ = Bind(session, executable, code.program(), trial_.launch());
    }
  }

  bool was_declined() const { return !bound_; }

  // Launches on memory of its own, whose inputs are all `term`. `spoil` may make the launch invalid.
  void Check(npukit_stream* stream, float term, float factor, npukit_code expected = NPUKIT_OK,
             const std::function<void(npukit_buffer&)>& spoil = {}) const {
    const Session& session = session_;
    const std::vector<float> terms(kFewRows * kLongRow, term);
    const auto bytes = std::as_bytes(std::span(terms));
    const Guarded input(session, Bytes(bytes.begin(), bytes.end()), NPUKIT_VECTOR_BYTES, NPUKIT_READ);
    const Guarded output(session, Bytes(kFewRows * sizeof(float)), NPUKIT_VECTOR_BYTES, NPUKIT_WRITE);
    const Guarded workspace = PoisonedWorkspace(session, bound_->workspace_size);
    std::array buffers = {input.buffer, output.buffer};
    if (spoil) {
      spoil(buffers[0]);
    }
    const npukit_scalar scalars[] = {{.f32 = factor}};
    const npukit_kernel_launch launch = LaunchOf(1, buffers, scalars, workspace.buffer);
    ExpectCode(expected, session.bindings->launch_binding(stream, bound_->handle.get(), &launch), "launch_binding");
    CALL(synchronize_stream, stream);
    workspace.Read("the workspace");
    const double sum = expected == NPUKIT_OK ? double{term} * factor * kLongRow : 0;
    for (const double actual : trial_.Values({{}, output.Read("the sums")}, 1)) {
      Expect(actual == sum, "a binding gave " + std::to_string(actual) + ", not " + std::to_string(sum));
    }
  }

 private:
  Session& session_;
  Trial trial_{{kFewRows}, {kLongRow}};
  std::optional<BoundProgram> bound_;
};

void ReuseOfBinding(Session& session) {
  const ScaledSums sums(session);
  if (sums.was_declined()) {
    return;
  }
  std::vector<std::future<void>> threads;
  for (const float term : {1.0F, 2.0F, 3.0F}) {
    threads.push_back(std::async(std::launch::async, [&, term] {
      const auto stream = session.NewStream();
      sums.Check(stream.get(), term, 2);
      sums.Check(stream.get(), -term, 4);
    }));
  }
  for (auto& thread : threads) {
    thread.get();
  }
  ++session.passed;
}

void MisuseOfBinding(Session& session) {
  const ScaledSums sums(session);
  if (sums.was_declined()) {
    return;
  }
  session.options.announce("launch_binding with a buffer that is too small");
  sums.Check(session.stream.get(), 1, 1, NPUKIT_INVALID, [](npukit_buffer& input) { input.extent -= sizeof(float); });
  session.options.announce("launch_binding with a buffer that leaves its allocation");
  sums.Check(session.stream.get(), 1, 1, NPUKIT_INVALID, [](npukit_buffer& input) { input.offset += 1 << 20; });
  ++session.passed;
}

void ProgramNames(Session& session) {
  Trial trial({5});
  const Value x = trial.code.Load(trial.AddInput(NPUKIT_FLOAT32, {1, 2, 3, 4, 5}, {1}));
  trial.code.Store(trial.AddBuffer(NPUKIT_FLOAT32, 5, {1}), x);
  const std::string names[] = {"", "float", "3 é*/\"\\\n#error text, not code\n", std::string(5000, 'x')};
  for (const std::string& name : names) {
    session.program_name = name;
    CheckTrial(session, trial);
  }
}

}  // namespace

void AddBindingChecks(Checks& checks) {
  // The runtime binds every launch, but `launch_program` must still work.
  Checks unbound;
  for (const char* name : {"faults.index", "folds.long_sums", "folds.phases", "folds.scan.sum", "launches.row_sizes"}) {
    unbound.push_back(*std::ranges::find(checks, name, &Check::name));
  }
  const auto run_unbound = [unbound](Session& session) {
    session.Require<npukit_bindings>("bindings");
    session.bindings = nullptr;
    for (const Check& check : unbound) {
      check.run(session);
    }
  };
  checks.insert(checks.end(), {{"additions.program_names", 1, ProgramNames},
                               {"additions.bindings.reuse", 1, ReuseOfBinding},
                               {"additions.bindings.misuse", 1, MisuseOfBinding},
                               {"additions.bindings.unbound", 1, run_unbound}});
}

}  // namespace npukit::conformance
