#include "core/vm/interpreter.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "core/vm/arithmetic.h"
#include "core/vm/lowering.h"

namespace npukit::vm {
namespace {

// Runs one row at a time, and each instruction over the whole of that row.
class Interpreter {
 public:
  Interpreter(const npukit_program& program, const npukit_launch& launch, std::byte* const* memory)
      : program_(program), launch_(launch), memory_(memory), values_(program.instruction_count) {}

  npukit_fault Run() {
    const int64_t* reduced = launch_.sizes + launch_.parallel_rank;
    const int64_t rows = std::reduce(launch_.sizes, reduced, int64_t{1}, std::multiplies());
    elements_ = std::reduce(reduced, launch_.sizes + launch_.rank, int64_t{1}, std::multiplies());
    for (row_ = 0; row_ < rows; ++row_) {
      RunInstructions(false);
      RunInstructions(true);  // Writes come last, so that loads see what was there before.
    }
    return fault_;
  }

 private:
  void RunInstructions(bool writes) {
    for (size_t id = 0; id < values_.size(); ++id) {
      const Instruction& instruction = program_.instructions[id];
      if (!live_[id] || IsWrite(instruction.opcode) != writes) continue;
      values_[id].resize(instruction.scope == NPUKIT_ELEMENT ? elements_ : 1);
      if (instruction.opcode == NPUKIT_OP_SCAN) {
        Fold(instruction, values_[id].data());
      } else {
        for (size_t e = 0; e < values_[id].size(); ++e) values_[id][e] = Compute(instruction, e);
      }
    }
  }

  Scalar Compute(const Instruction& instruction, int64_t e) {
    const auto op = Opcode(instruction.opcode);
    const auto dtype = DType(instruction.dtype);
    switch (op) {
      case NPUKIT_OP_CONSTANT: return instruction.immediate;
      case NPUKIT_OP_SCALAR: return Cast(launch_.scalars[instruction.slot], dtype, dtype);
      case NPUKIT_OP_INDEX: return Cast({.i = Position(instruction, e)}, NPUKIT_INT64, dtype);
      case NPUKIT_OP_REDUCE: return Fold(instruction);
      case NPUKIT_OP_ARG_REDUCE: return ArgReduce(instruction);
      case NPUKIT_OP_WELFORD: return Welford(instruction);
      default: break;
    }
    const Scalar a = Arg(instruction, 0, e), b = Arg(instruction, 1, e), c = Arg(instruction, 2, e);
    const bool enabled = !HasArg(instruction, 2) || c.i;
    if (IsAccess(op)) return enabled ? Access(instruction, uint64_t(Position(instruction, e)) + b.i, a) : Scalar{};
    switch (op) {
      case NPUKIT_OP_CHECK_INDEX: {
        const bool inside = a.i < b.i && (a.i >= 0 || (instruction.mode && ~a.i < b.i));
        if (enabled && !inside) Raise(NPUKIT_FAULT_INDEX, a.i, b.i);
        return {.i = enabled && inside};
      }
      case NPUKIT_OP_ASSERT:
        if (!a.i) Raise(NPUKIT_FAULT_ASSERTION, instruction.immediate.i);
        return {};
      case NPUKIT_OP_CAST: return Cast(a, ArgType(instruction), dtype);
      case NPUKIT_OP_BITCAST: return ReadElement(dtype, &a);
      case NPUKIT_OP_PHILOX: return {.i = int32_t(Philox(a.i, b.i, c.i))};
      default:
        if ((op == NPUKIT_OP_DIV || op == NPUKIT_OP_REM) && !IsFloat(dtype) && b.i == 0) Raise(NPUKIT_FAULT_DIVISION);
        return Evaluate(op, ArgType(instruction), a, b, c);
    }
  }

  Scalar Access(const Instruction& instruction, int64_t position, Scalar value) {
    const auto dtype = DType(instruction.dtype);
    const int64_t count = launch_.buffers[instruction.slot].extent / SizeOf(dtype);
    if (position < 0 || position >= count) {
      Raise(NPUKIT_FAULT_BOUNDS, position, count);
      return {};
    }
    std::byte* address = memory_[instruction.slot] + position * SizeOf(dtype);
    if (instruction.opcode == NPUKIT_OP_LOAD) return ReadElement(dtype, address);
    if (instruction.opcode == NPUKIT_OP_ATOMIC) {
      value = Evaluate(kCombines[instruction.mode].opcode, ValueType(dtype), ReadElement(dtype, address), value);
    }
    WriteElement(dtype, value, address);
    return {};
  }

  // Combines the first argument along the row, floats in double. `running` gets the result after each element.
  Scalar Fold(const Instruction& instruction, Scalar* running = nullptr) const {
    const DType type = ArgType(instruction), wide = IsFloat(type) ? NPUKIT_FLOAT64 : type;
    Scalar total = Identity(npukit_combine(instruction.mode), wide);
    for (int64_t e = 0; e < elements_; ++e) {
      total = Evaluate(kCombines[instruction.mode].opcode, wide, total, Cast(Arg(instruction, 0, e), type, wide));
      if (running) running[e] = Cast(total, wide, type);
    }
    return Cast(total, wide, type);
  }

  Scalar ArgReduce(const Instruction& instruction) const {
    const DType type = ArgType(instruction);
    const Scalar best = Fold(instruction);
    Scalar index = Identity(NPUKIT_LEAST, DType(instruction.dtype));
    for (int64_t e = 0; e < elements_; ++e) {
      const Scalar x = Arg(instruction, 0, e);
      if (Evaluate(NPUKIT_OP_EQ, type, x, best).i || std::isnan(AsDouble(type, x))) {
        index.i = std::min(index.i, Arg(instruction, 1, e).i);
      }
    }
    return index;
  }

  Scalar Welford(const Instruction& instruction) const {
    const DType type = ArgType(instruction);
    double mean = 0, squares = 0;
    for (int64_t e = 0; e < elements_; ++e) {
      const double x = AsDouble(type, Arg(instruction, 0, e)), before = x - mean;
      mean += before / double(e + 1);
      squares += before * (x - mean);
    }
    return FloatScalar(type, squares);
  }

  int64_t Position(const Instruction& instruction, int64_t element) const {
    const int64_t* map = MapOf(launch_, instruction.map);
    int64_t row = row_;
    uint64_t position = map[0];
    for (int d = launch_.rank - 1; d >= 0; --d) {
      if (launch_.sizes[d] == 0) continue;
      int64_t& rest = d < launch_.parallel_rank ? row : element;
      position += uint64_t(map[1 + d]) * (rest % launch_.sizes[d]);
      rest /= launch_.sizes[d];
    }
    return position;
  }

  Scalar Arg(const Instruction& instruction, int i, int64_t e) const {
    if (!HasArg(instruction, i)) return {};
    const int id = instruction.args[i];
    return values_[id][program_.instructions[id].scope == NPUKIT_ELEMENT ? e : 0];
  }

  DType ArgType(const Instruction& instruction) const {
    return ValueType(program_.instructions[instruction.args[0]].dtype);
  }

  void Raise(npukit_fault_kind kind, int64_t value = 0, int64_t limit = 0) {
    if (fault_.kind == NPUKIT_NO_FAULT) fault_ = {kind, 0, launch_.id, value, limit};
  }

  const npukit_program& program_;
  const npukit_launch& launch_;
  std::byte* const* memory_;
  std::vector<std::vector<Scalar>> values_;
  const std::vector<bool> live_ = FindLive(Instructions(program_));
  int64_t row_ = 0, elements_ = 0;
  npukit_fault fault_{};
};

}  // namespace

npukit_fault Interpret(const npukit_program& program, const npukit_launch& launch, std::byte* const* memory) {
  return Interpreter(program, launch, memory).Run();
}

}  // namespace npukit::vm
