#include "core/runtime/splitter.h"

#include <numeric>

#include "core/runtime/step.h"
#include "core/vm/lowering.h"

namespace npukit::runtime {
namespace {

using vm::DType;
using vm::Instruction;

constexpr int64_t kMostPoints = int64_t{1} << 28;

thread_local int must_finish = 0;

bool IsKnown(const Instruction& i) { return i.opcode == NPUKIT_OP_CONSTANT || i.opcode == NPUKIT_OP_SCALAR; }
bool IsArithmetic(const Instruction& i) { return i.opcode >= NPUKIT_OP_CAST; }
bool Folds(const Instruction& i) { return i.opcode == NPUKIT_OP_REDUCE || i.opcode == NPUKIT_OP_SCAN; }
bool IsNarrow(const Instruction& i) { return vm::ValueType(i.dtype) != i.dtype; }

// One instruction, whose arguments and result are the buffers that follow its own, if it has one. Map 0 serves the
// arguments, and map 1 the instruction or else a row's result.
void WriteStep(vm::Builder& step, Instruction instruction, const vm::Builder& whole) {
  int slot = vm::IsAccess(instruction.opcode);
  const npukit_scope scope = Folds(instruction) ? NPUKIT_ELEMENT : NPUKIT_ROW;
  for (uint16_t& arg : instruction.args) {
    if (arg != NPUKIT_NO_VALUE) arg = step.Load({slot++, 0, vm::ValueType(whole[arg].dtype), scope}).id;
  }
  instruction.scope = NPUKIT_ROW, instruction.slot = 0, instruction.map = vm::UsesMap(instruction.opcode);
  const vm::Value result = step.Append(instruction);
  if (vm::DefinesValue(instruction.opcode))
    step.Store({slot, instruction.opcode == NPUKIT_OP_REDUCE, result.type()}, result);
}

class Splitter {
 public:
  Splitter(Stream& stream, Name& op, const npukit_program& program, const npukit_launch& launch)
      : steps_(stream, op), launch_(launch), buffers_(launch.buffers, program.buffer_count) {
    vm::ExpandCompoundReductions(program, code_);
    values_.resize(code_.program().instruction_count);
  }

  bool Run() {
    const auto code = vm::Instructions(code_.program());
    const std::vector<bool> live = vm::FindLive(code);
    std::vector<int> order, last_use(code.size());
    for (const bool writes : {false, true}) {  // Loads see memory from before the launch.
      for (int id = 0; id < std::ssize(code); ++id) {
        if (live[id] && !IsKnown(code[id]) && vm::IsWrite(code[id].opcode) == writes) order.push_back(id);
      }
    }
    for (const int id : order) ForEachArg(id, [&](int arg) { last_use[arg] = id; });
    for (const int id : order) {
      values_[id] = Compute(code[id]);
      ForEachArg(id, [&](int arg) { last_use[arg] == id ? void(values_[arg] = {}) : void(); });
    }
    return steps_.deterministic;
  }

 private:
  template <class Visit>
  void ForEachArg(int id, const Visit& visit) const {
    for (const int arg : code_[id].args) arg == NPUKIT_NO_VALUE ? void() : visit(arg);
  }

  // What is uniform is kept for each row.
  Numbers SizesOf(int scope) const {
    return {launch_.sizes, launch_.sizes + (scope == NPUKIT_ELEMENT ? launch_.rank : launch_.parallel_rank)};
  }
  int64_t CountOf(int scope) const {
    const Numbers sizes = SizesOf(scope);
    return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
  }
  int64_t RowLength() const { return CountOf(NPUKIT_ELEMENT) / CountOf(NPUKIT_ROW); }

  Numbers MapOf(const Instruction& i) const {
    return {vm::MapOf(launch_, i.map), vm::MapOf(launch_, i.map) + 1 + SizesOf(i.scope).size()};
  }

  Dense Argument(int id, int scope) {
    const Instruction& source = code_[id];
    const DType type = vm::ValueType(source.dtype);
    if (IsKnown(source))
      return steps_.Fill(type, source.opcode == NPUKIT_OP_SCALAR ? launch_.scalars[source.slot] : source.immediate,
                         CountOf(scope));
    if (scope != NPUKIT_ELEMENT || source.scope == NPUKIT_ELEMENT) return values_[id];
    const Dense spread = steps_.New(type, CountOf(scope));
    const Numbers sizes = {CountOf(NPUKIT_ROW), RowLength()};
    steps_.Move(type, sizes, spread.buffer, DenseMap(sizes), values_[id].buffer, {0, 1, 0});
    return spread;
  }

  Dense Compute(const Instruction& instruction) {
    const int op = instruction.opcode, scope = Folds(instruction) ? int(NPUKIT_ELEMENT) : instruction.scope;
    if (op == NPUKIT_OP_LOAD && !vm::IsGuarded(instruction)) return Load(instruction);
    if (op == NPUKIT_OP_STORE && !vm::IsGuarded(instruction)) return Store(instruction), Dense();
    std::vector<Dense> operands;
    if (vm::IsAccess(op)) operands.push_back({buffers_[instruction.slot], nullptr});
    for (const int arg : instruction.args) {
      if (arg != NPUKIT_NO_VALUE) operands.push_back(Argument(arg, scope)), operands.back().buffer.access = NPUKIT_READ;
    }
    const Dense result =
        vm::DefinesValue(op)
            ? operands.emplace_back(steps_.New(vm::ValueType(instruction.dtype), CountOf(instruction.scope)))
            : Dense();
    vm::Builder step;
    WriteStep(step, instruction, code_);
    if (Folds(instruction)) {
      steps_.Run(step, operands, {{CountOf(NPUKIT_ROW), RowLength()}, {{0, RowLength(), 1}, {0, 1, 0}}, 1});
    } else {
      const Numbers sizes = SizesOf(scope);
      steps_.Run(step, operands,
                 Merged(sizes, {DenseMap(sizes), vm::UsesMap(op) ? MapOf(instruction) : DenseMap(sizes)}));
    }
    return result;
  }

  bool IsWritten(const npukit_buffer& a) const {
    return std::ranges::any_of(buffers_, [&](const npukit_buffer& b) {
      return b.access & NPUKIT_WRITE && a.allocation == b.allocation && a.offset < b.offset + b.extent &&
             b.offset < a.offset + a.extent;
    });
  }

  Dense Load(const Instruction& load) {
    const auto dtype = DType(load.dtype);
    const Numbers sizes = SizesOf(load.scope), map = MapOf(load);
    const int64_t count = CountOf(load.scope);
    Dense raw = {buffers_[load.slot], nullptr};
    if (count > 0 && Merged(sizes, {map}).is_contiguous() && !IsWritten(raw.buffer)) {
      raw.buffer.offset += map[0] * vm::SizeOf(dtype), raw.buffer.extent = count * vm::SizeOf(dtype);
    } else {
      raw = steps_.New(dtype, count);
      steps_.Move(dtype, sizes, raw.buffer, DenseMap(sizes), buffers_[load.slot], map);
    }
    return steps_.Convert(raw, dtype, vm::ValueType(dtype), count);
  }

  void Store(const Instruction& store) {
    const auto dtype = DType(store.dtype);
    const Numbers sizes = SizesOf(store.scope);
    const Dense raw =
        steps_.Convert(Argument(store.args[0], store.scope), vm::ValueType(dtype), dtype, CountOf(store.scope));
    steps_.Move(dtype, sizes, buffers_[store.slot], MapOf(store), raw.buffer, DenseMap(sizes));
  }

  Steps steps_;
  const npukit_launch& launch_;
  const std::span<const npukit_buffer> buffers_;
  vm::Builder code_;
  std::vector<Dense> values_;
};

}  // namespace

MustFinish::MustFinish() { ++must_finish; }
MustFinish::~MustFinish() { --must_finish; }

void CheckSplits(Device& device, const Name& op, const npukit_program& program, const npukit_launch& launch) {
  if (must_finish) return;
  if (std::reduce(launch.sizes, launch.sizes + launch.rank, int64_t{1}, std::multiplies()) > kMostPoints)
    throw Declined(
        "the driver declined its program, and over 2^28 points are too many to run an instruction at a time");
  vm::Builder whole;
  vm::ExpandCompoundReductions(program, whole);
  const auto code = vm::Instructions(whole.program());
  const std::vector<bool> live = vm::FindLive(code);
  for (size_t id = 0; id < code.size(); ++id) {
    const Instruction& instruction = code[id];
    const auto dtype = DType(instruction.dtype), type = vm::ValueType(dtype);
    const bool converts = vm::IsAccess(instruction.opcode) && IsNarrow(instruction) && !vm::IsGuarded(instruction) &&
                          instruction.opcode != NPUKIT_OP_ATOMIC;
    if (!live[id] || !(converts || IsArithmetic(instruction))) continue;
    vm::Builder step;
    if (!converts) WriteStep(step, instruction, whole);
    if (converts)
      vm::IsWrite(instruction.opcode) ? WriteConversion(step, type, dtype) : WriteConversion(step, dtype, type);
    if (const std::string refusal = device.launcher.Load(op, step.program())->refusal; !refusal.empty()) {
      throw Declined(device.label() + " lacks " + std::string(vm::kOpcodes[instruction.opcode].name) + "." +
                     std::string(vm::kDTypes[dtype].name) + " (" + refusal + ")");
    }
  }
}

bool LaunchSplit(Stream& stream, Name& op, const npukit_program& program, const npukit_launch& launch) {
  return Splitter(stream, op, program, launch).Run();
}

}  // namespace npukit::runtime
