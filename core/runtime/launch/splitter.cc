#include "core/runtime/launch/splitter.h"

#include "core/runtime/launch/caches.h"
#include "core/runtime/launch/pieces.h"
#include "core/vm/dead_code.h"
#include "core/vm/lowering.h"

namespace npukit::runtime {
namespace {

using vm::DType;
using vm::Instruction;

constexpr int64_t kMostPoints = int64_t{1} << 28;

bool IsKnown(const Instruction& i) { return vm::KindOf(i.opcode) == vm::OpcodeKind::kUniform; }
bool RunsAlongRow(const Instruction& i) { return i.opcode == NPUKIT_OP_REDUCE || i.opcode == NPUKIT_OP_SCAN; }
bool IsPlainLoad(const Instruction& i) { return i.opcode == NPUKIT_OP_LOAD && !vm::IsGuarded(i); }
bool IsPlainStore(const Instruction& i) { return i.opcode == NPUKIT_OP_STORE && !vm::IsGuarded(i); }

std::vector<int> ArgumentsOf(const Instruction& instruction) {
  std::vector<int> arguments;
  for (const int argument : instruction.args) {
    if (argument != NPUKIT_NO_VALUE) {
      arguments.push_back(argument);
    }
  }
  return arguments;
}

// One instruction, whose arguments and result are the buffers that follow its own, if it has one. Map 0 serves the
// arguments, and map 1 the instruction or else a row's result.
void WritePiece(vm::Builder& piece, Instruction instruction, const vm::Builder& whole) {
  int slot = vm::IsAccess(instruction.opcode) ? 1 : 0;
  const npukit_scope scope = RunsAlongRow(instruction) ? NPUKIT_ELEMENT : NPUKIT_ROW;
  for (uint16_t& argument : instruction.args) {
    if (argument != NPUKIT_NO_VALUE) {
      argument = piece.Load({slot, 0, vm::ValueType(whole[argument].dtype), scope}).id;
      ++slot;
    }
  }
  instruction.scope = NPUKIT_ROW;
  instruction.slot = 0;
  instruction.map = vm::UsesMap(instruction.opcode) ? 1 : 0;
  const vm::Value result = piece.Append(instruction);
  if (vm::DefinesValue(instruction.opcode)) {
    const int map = instruction.opcode == NPUKIT_OP_REDUCE ? 1 : 0;
    piece.Store({slot, map, result.type()}, result);
  }
}

// Writes the piece that only the driver can do for an instruction. False if it has none.
bool WriteNeededPiece(vm::Builder& piece, const Instruction& instruction, const vm::Builder& whole) {
  const auto stored = DType(instruction.dtype);
  const DType computed = vm::ValueType(stored);
  if (vm::Computes(instruction.opcode)) {
    WritePiece(piece, instruction, whole);
  } else if (stored != computed && IsPlainLoad(instruction)) {
    WriteConversion(piece, stored, computed);
  } else if (stored != computed && IsPlainStore(instruction)) {
    WriteConversion(piece, computed, stored);
  } else {
    return false;
  }
  return true;
}

class Splitter {
 public:
  Splitter(Stream& stream, const Command& command)
      : pieces_(stream, command.op), launch_(command.AbiLaunch()), buffers_(command.buffers) {
    vm::ExpandCompoundReductions(command.As<ProgramLaunch>()->program->program, code_);
    values_.resize(code_.program().instruction_count);
  }

  bool Run() {
    const std::vector<int> order = Order();
    std::vector<int> last_use(values_.size());
    for (const int id : order) {
      for (const int argument : ArgumentsOf(code_[id])) {
        last_use[argument] = id;
      }
    }
    for (const int id : order) {
      values_[id] = Compute(code_[id]);
      for (const int argument : ArgumentsOf(code_[id])) {
        if (last_use[argument] == id) {
          values_[argument] = {};
        }
      }
    }
    return pieces_.is_deterministic();
  }

 private:
  // Writes come last, because loads see memory from before the launch.
  std::vector<int> Order() const {
    const auto code = vm::Instructions(code_.program());
    const std::vector<bool> live = vm::FindLive(code);
    std::vector<int> order;
    for (int id = 0; id < std::ssize(code); ++id) {
      if (live[id] && !IsKnown(code[id])) {
        order.push_back(id);
      }
    }
    std::ranges::stable_partition(order, [&](int id) { return !vm::IsWrite(code[id].opcode); });
    return order;
  }

  // What is uniform is kept for each row.
  Numbers SizesOf(int scope) const {
    const int rank = scope == NPUKIT_ELEMENT ? launch_.rank : launch_.parallel_rank;
    return {launch_.sizes, launch_.sizes + rank};
  }
  int64_t CountOf(int scope) const { return ProductOf(SizesOf(scope)); }
  int64_t RowLength() const { return CountOf(NPUKIT_ELEMENT) / CountOf(NPUKIT_ROW); }

  Numbers MapOf(const Instruction& instruction) const {
    const int64_t* map = vm::MapOf(launch_, instruction.map);
    return {map, map + 1 + SizesOf(instruction.scope).size()};
  }

  // The value of an instruction at each point of a scope.
  Dense Argument(int id, int scope) {
    const Instruction& source = code_[id];
    const DType type = vm::ValueType(source.dtype);
    if (IsKnown(source)) {
      const vm::Scalar value = source.opcode == NPUKIT_OP_SCALAR ? launch_.scalars[source.slot] : source.immediate;
      return pieces_.Fill(type, value, CountOf(scope));
    }
    if (scope != NPUKIT_ELEMENT || source.scope == NPUKIT_ELEMENT) {
      return values_[id];
    }
    Dense broadcast = pieces_.New(type, CountOf(scope));
    const Numbers sizes = {CountOf(NPUKIT_ROW), RowLength()};
    pieces_.Move(type, sizes, broadcast.buffer, DenseMap(sizes), values_[id].buffer, {0, 1, 0});
    return broadcast;
  }

  Dense Compute(const Instruction& instruction) {
    if (IsPlainLoad(instruction)) {
      return Load(instruction);
    }
    if (IsPlainStore(instruction)) {
      Store(instruction);
      return {};
    }
    const int scope = RunsAlongRow(instruction) ? int(NPUKIT_ELEMENT) : instruction.scope;
    std::vector<Dense> operands;
    if (vm::IsAccess(instruction.opcode)) {
      operands.push_back({buffers_[instruction.slot], nullptr});
    }
    for (const int argument : ArgumentsOf(instruction)) {
      operands.push_back(Argument(argument, scope));
      operands.back().buffer.access = NPUKIT_READ;
    }
    Dense result;
    if (vm::DefinesValue(instruction.opcode)) {
      result = pieces_.New(vm::ValueType(instruction.dtype), CountOf(instruction.scope));
      operands.push_back(result);
    }
    vm::Builder piece;
    WritePiece(piece, instruction, code_);
    pieces_.Run(piece, operands, SpaceOf(instruction));
    return result;
  }

  // With the two maps of WritePiece.
  Space SpaceOf(const Instruction& instruction) const {
    if (RunsAlongRow(instruction)) {
      const Numbers of_elements = {0, RowLength(), 1};
      const Numbers of_rows = {0, 1, 0};
      return {.sizes = {CountOf(NPUKIT_ROW), RowLength()}, .maps = {of_elements, of_rows}, .reduced_rank = 1};
    }
    const Numbers sizes = SizesOf(instruction.scope);
    const Numbers own_map = vm::UsesMap(instruction.opcode) ? MapOf(instruction) : DenseMap(sizes);
    return Merged(sizes, {DenseMap(sizes), own_map});
  }

  bool IsWritten(const npukit_buffer& buffer) const {
    return std::ranges::any_of(buffers_, [&](const npukit_buffer& other) {
      const bool overlaps = buffer.allocation == other.allocation && buffer.offset < other.offset + other.extent &&
                            other.offset < buffer.offset + buffer.extent;
      return overlaps && (other.access & NPUKIT_WRITE);
    });
  }

  Dense Load(const Instruction& load) {
    const auto dtype = DType(load.dtype);
    const Numbers sizes = SizesOf(load.scope);
    const Numbers map = MapOf(load);
    const int64_t count = CountOf(load.scope);
    Dense raw = {buffers_[load.slot], nullptr};
    if (count > 0 && Merged(sizes, {map}).is_contiguous() && !IsWritten(raw.buffer)) {
      raw.buffer.offset += map[0] * vm::SizeOf(dtype);
      raw.buffer.extent = count * vm::SizeOf(dtype);
    } else {
      raw = pieces_.New(dtype, count);
      pieces_.Move(dtype, sizes, raw.buffer, DenseMap(sizes), buffers_[load.slot], map);
    }
    return pieces_.Convert(raw, dtype, vm::ValueType(dtype), count);
  }

  void Store(const Instruction& store) {
    const auto dtype = DType(store.dtype);
    const Numbers sizes = SizesOf(store.scope);
    const Dense raw =
        pieces_.Convert(Argument(store.args[0], store.scope), vm::ValueType(dtype), dtype, CountOf(store.scope));
    pieces_.Move(dtype, sizes, buffers_[store.slot], MapOf(store), raw.buffer, DenseMap(sizes));
  }

  PieceRunner pieces_;
  const npukit_launch launch_;
  const std::span<const npukit_buffer> buffers_;
  vm::Builder code_;
  std::vector<Dense> values_;
};

}  // namespace

void CheckSplits(Device& device, const Command& command) {
  if (!command.op.may_fall_back) {
    return;
  }
  const ProgramLaunch& launch = *command.As<ProgramLaunch>();
  if (ProductOf(launch.sizes) > kMostPoints) {
    throw Declined(
        "the driver declined its program, and over 2^28 points are too many to run an instruction at a time");
  }
  vm::Builder whole;
  vm::ExpandCompoundReductions(launch.program->program, whole);
  const auto code = vm::Instructions(whole.program());
  const std::vector<bool> live = vm::FindLive(code);
  for (size_t id = 0; id < code.size(); ++id) {
    vm::Builder piece;
    if (!live[id] || !WriteNeededPiece(piece, code[id], whole)) {
      continue;
    }
    const auto loaded = LoadProgram(device, *command.op.name, piece.program());
    if (!loaded->refusal.empty()) {
      throw Declined(device.label() + " lacks " + std::string(vm::kOpcodes[code[id].opcode].name) + "." +
                     std::string(vm::kDTypes[code[id].dtype].name) + " (" + loaded->refusal + ")");
    }
  }
}

bool LaunchSplit(Stream& stream, const Command& command) { return Splitter(stream, command).Run(); }

}  // namespace npukit::runtime
