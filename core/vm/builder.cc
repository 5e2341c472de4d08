#include "core/vm/builder.h"

#include <algorithm>

namespace npukit::vm {
namespace {

// The narrowest value type that holds the operand.
DType LeastType(const Operand& operand) {
  if (operand.value) return operand.value.type();
  if (operand.literal_type == NPUKIT_FLOAT64) return NPUKIT_FLOAT32;
  if (operand.literal_type != NPUKIT_INT64) return NPUKIT_BOOL;
  return operand.literal.i == int32_t(operand.literal.i) ? NPUKIT_INT32 : NPUKIT_INT64;
}

// Bools are added and multiplied as integers.
Value Combinable(npukit_combine combine, Value value) {
  return kOpcodes[kCombines[combine].opcode].types & Bit(value.type()) ? value : cast(value, NPUKIT_INT32);
}

}  // namespace

Instruction& Builder::Begin(Opcode op, DType dtype, Value a, Value b, Value c, int mode) {
  if (instructions_.size() == capacity_) {
    throw CapacityError("a program has at most " + std::to_string(capacity_) + " instructions");
  }
  Instruction& instruction = instructions_.emplace_back();
  instruction.opcode = op;
  instruction.dtype = dtype;
  instruction.scope = NPUKIT_UNIFORM;
  instruction.mode = mode;
  instruction.args[0] = a.id;
  instruction.args[1] = b.id;
  instruction.args[2] = c.id;
  return instruction;
}

Value Builder::End() {
  Instruction& instruction = instructions_.back();
  const int op = instruction.opcode;
  instruction.scope = std::max<uint8_t>(instruction.scope, ImpliedScope(instruction, instructions_.data()));
  instruction.phase = ImpliedPhase(instruction, instructions_.data());
  if (IsAccess(op)) buffers_ = std::max<uint32_t>(buffers_, instruction.slot + 1);
  if (UsesMap(op)) maps_ = std::max<uint32_t>(maps_, instruction.map + 1);
  if (op == NPUKIT_OP_SCALAR) scalars_ = std::max<uint32_t>(scalars_, instruction.slot + 1);
  return {this, uint16_t(instructions_.size() - 1)};
}

Value Builder::Append(Instruction instruction) {
  Begin(Opcode(instruction.opcode), DType(instruction.dtype)) = instruction;
  return End();
}

Value Builder::Emit(Opcode op, DType dtype, Value a, Value b, Value c, int mode) {
  Begin(op, dtype, a, b, c, mode);
  return End();
}

Value Builder::EmitAccess(Opcode op, const Access& access, Value value, int mode) {
  const Value offset = access.offset ? Cast(access.offset, NPUKIT_INT64) : Value{};
  Instruction& instruction = Begin(op, access.dtype, value, offset, access.predicate, mode);
  instruction.scope = access.scope;
  instruction.slot = access.buffer;
  instruction.map = access.map;
  return End();
}

Value Builder::Constant(DType type, Scalar value) {
  Begin(NPUKIT_OP_CONSTANT, type).immediate = value;
  return End();
}

Value Builder::Argument(int slot, DType type) {
  Begin(NPUKIT_OP_SCALAR, type).slot = slot;
  return End();
}

Value Builder::Index(int map, npukit_scope scope, DType type) {
  return EmitAccess(NPUKIT_OP_INDEX, {0, map, type, scope}, {}, 0);
}

Value Builder::Load(const Access& from) { return EmitAccess(NPUKIT_OP_LOAD, from, {}, 0); }

void Builder::Store(const Access& to, const Operand& value) {
  EmitAccess(NPUKIT_OP_STORE, to, Cast(value, ValueType(to.dtype)), 0);
}

void Builder::Atomic(npukit_combine combine, const Access& to, Operand value) {
  if (to.dtype == NPUKIT_BOOL && combine == NPUKIT_SUM) combine = NPUKIT_GREATEST;
  if (to.dtype == NPUKIT_BOOL && combine == NPUKIT_PRODUCT) combine = NPUKIT_LEAST;
  EmitAccess(NPUKIT_OP_ATOMIC, to, Cast(value, ValueType(to.dtype)), combine);
}

Value Builder::CheckIndex(Value index, Value size, bool allow_negative, Value predicate) {
  index = Cast(index, NPUKIT_INT64);
  return Emit(NPUKIT_OP_CHECK_INDEX, NPUKIT_BOOL, index, Cast(size, NPUKIT_INT64), predicate, allow_negative);
}

void Builder::Assert(Value condition, int64_t code) {
  Begin(NPUKIT_OP_ASSERT, NPUKIT_BOOL, Cast(condition, NPUKIT_BOOL)).immediate.i = code;
  End();
}

Value Builder::Cast(const Operand& operand, DType dtype) {
  const Value value = operand.value;
  if (!value) return Constant(ValueType(dtype), vm::Cast(operand.literal, operand.literal_type, dtype));
  if (value.type() == dtype || instructions_[value.id].dtype == dtype) return value;
  return Emit(NPUKIT_OP_CAST, dtype, value);
}

Value Builder::Bitcast(Value value) {
  const bool wide = SizeOf(value.type()) == 8;
  const DType integer = wide ? NPUKIT_INT64 : NPUKIT_INT32, real = wide ? NPUKIT_FLOAT64 : NPUKIT_FLOAT32;
  return Emit(NPUKIT_OP_BITCAST, IsFloat(value.type()) ? integer : real, value);
}

Value Builder::Apply(Opcode op, const Operand& a, const Operand& b, const Operand& c) {
  const OpcodeInfo& info = kOpcodes[op];
  const bool select = op == NPUKIT_OP_SELECT;
  DType type = std::max({select ? NPUKIT_BOOL : LeastType(a), LeastType(b), LeastType(c)});
  if (!(info.types & Bit(type)) && !IsFloat(type)) type = info.types & kIntegers ? NPUKIT_INT32 : NPUKIT_FLOAT32;
  const Value first = Cast(a, select ? NPUKIT_BOOL : type);
  const Value second = info.arity > 1 ? Cast(b, type) : Value{};
  const Value third = info.arity > 2 ? Cast(c, type) : Value{};
  return Emit(op, IsComparison(op) ? NPUKIT_BOOL : type, first, second, third);
}

Value Builder::Reduce(npukit_combine combine, Value value) {
  value = Combinable(combine, value);
  return Emit(NPUKIT_OP_REDUCE, value.type(), value, {}, {}, combine);
}

Value Builder::ArgReduce(npukit_combine combine, Value value, Value index) {
  return Emit(NPUKIT_OP_ARG_REDUCE, index.type(), value, index, {}, combine);
}

Value Builder::Welford(Value value) { return Emit(NPUKIT_OP_WELFORD, value.type(), value); }

Value Builder::Scan(npukit_combine combine, Value value) {
  value = Combinable(combine, value);
  return Emit(NPUKIT_OP_SCAN, value.type(), value, {}, {}, combine);
}

Value Builder::Philox(Value seed, Value offset, Value index) {
  return Emit(NPUKIT_OP_PHILOX, NPUKIT_INT32, seed, offset, index);
}

Value Builder::Call(int function, DType type, Value a, Value b, Value c) {
  Begin(kCallOpcode, type, a, b, c).slot = function;
  return End();
}

npukit_program Builder::program() const {
  return {.struct_size = sizeof(npukit_program),
          .instruction_count = uint32_t(instructions_.size()),
          .instructions = instructions_.data(),
          .buffer_count = buffers_,
          .map_count = maps_,
          .scalar_count = scalars_,
          .reserved = 0,
          .name = nullptr};
}

Value Apply(Opcode op, const Operand& a, const Operand& b, const Operand& c) {
  return (a.value ? a : b.value ? b : c).value.builder->Apply(op, a, b, c);
}

}  // namespace npukit::vm
