// Builds programs from ordinary expressions: `b.Store(1, 1, dtype, x * 2 + exp(x))`.
#pragma once

#include <concepts>
#include <memory_resource>
#include <stdexcept>
#include <vector>

#include "core/vm/program.h"

namespace npukit::vm {

class Builder;

// The result of an instruction. Value{} is an absent argument.
struct Value {
  Builder* builder = nullptr;
  uint16_t id = NPUKIT_NO_VALUE;

  explicit operator bool() const { return builder != nullptr; }
  DType type() const;
  npukit_scope scope() const;
};

// A value, or a literal, which takes the type of the values beside it.
struct Operand {
  Operand() = default;
  Operand(Value v) : value(v) {}
  template <std::integral T>
  Operand(T number) : literal_type(std::same_as<T, bool> ? NPUKIT_BOOL : NPUKIT_INT64), literal{.i = int64_t(number)} {}
  Operand(double number) : literal_type(NPUKIT_FLOAT64), literal{.f64 = number} {}

  Value value;
  DType literal_type = NPUKIT_DTYPE_COUNT;
  Scalar literal{};
};

// Where an instruction reads or writes.
struct Access {
  int buffer;
  int map;
  DType dtype;
  npukit_scope scope = NPUKIT_ROW;  // Of the map. The instruction's is finer if an argument's is.
  Value offset = {};
  Value predicate = {};
};

// A builder was given an instruction beyond its capacity.
struct CapacityError : std::length_error {
  using std::length_error::length_error;
};

// Works out scopes, phases and casts. It allocates nothing for a small program, so eager ops build theirs on every
// call. It checks nothing: that is the verifier's job.
class Builder {
 public:
  // Every position that an argument can name.
  static constexpr size_t kLargestCapacity = NPUKIT_NO_VALUE;

  Builder() : Builder(NPUKIT_MAX_INSTRUCTIONS) {}
  // A compiler asks for more than a driver takes, since its passes will shorten the program.
  explicit Builder(size_t capacity) : capacity_(capacity) { instructions_.reserve(kInlineInstructions); }
  Builder(const Builder&) = delete;

  // Appends `instruction` as it is, but for its phase and, if that is too coarse, its scope.
  Value Append(Instruction instruction);

  Value Constant(DType type, Scalar value);
  Value Argument(int slot, DType type);
  Value Index(int map, npukit_scope scope, DType type = NPUKIT_INT64);
  Value Load(const Access& from);
  void Store(const Access& to, const Operand& value);
  void Atomic(npukit_combine combine, const Access& to, Operand value);
  Value CheckIndex(Value index, Value size, bool allow_negative, Value predicate = {});
  void Assert(Value condition, int64_t code);

  // Emits nothing if the value is a `dtype` already.
  Value Cast(const Operand& value, DType dtype);
  Value Bitcast(Value value);
  // Any opcode that IsArithmetic, with its arguments cast to the narrowest type that suits it and them.
  Value Apply(Opcode op, const Operand& a, const Operand& b = {}, const Operand& c = {});

  Value Reduce(npukit_combine combine, Value value);
  Value ArgReduce(npukit_combine combine, Value value, Value index);
  Value Welford(Value value);
  Value Scan(npukit_combine combine, Value value);
  Value Philox(Value seed, Value offset, Value index);
  // See kCallOpcode.
  Value Call(int function, DType type, Value a, Value b = {}, Value c = {});

  // Valid until the next change.
  npukit_program program() const;
  const Instruction& operator[](int id) const { return instructions_[id]; }

 private:
  static constexpr size_t kInlineInstructions = 96;

  // An instruction is filled in where it will stay: a copy of fields that were just stored would have to wait for them.
  Instruction& Begin(Opcode op, DType dtype, Value a = {}, Value b = {}, Value c = {}, int mode = 0);
  Value End();
  Value Emit(Opcode op, DType dtype, Value a = {}, Value b = {}, Value c = {}, int mode = 0);
  Value EmitAccess(Opcode op, const Access& access, Value value, int mode);

  alignas(Instruction) std::byte storage_[kInlineInstructions * sizeof(Instruction)];
  std::pmr::monotonic_buffer_resource arena_{storage_, sizeof storage_};
  std::pmr::vector<Instruction> instructions_{&arena_};
  size_t capacity_;
  uint32_t buffers_ = 0;
  uint32_t maps_ = 0;
  uint32_t scalars_ = 0;
};

inline DType Value::type() const { return ValueType((*builder)[id].dtype); }
inline npukit_scope Value::scope() const { return npukit_scope((*builder)[id].scope); }

// At least one operand is a value.
Value Apply(Opcode op, const Operand& a, const Operand& b = {}, const Operand& c = {});

inline Value cast(Value x, DType dtype) { return x.builder->Cast(x, dtype); }
inline Value where(Value condition, Operand a, Operand b) { return Apply(NPUKIT_OP_SELECT, condition, a, b); }
inline Value fma(Operand a, Operand b, Operand c) { return Apply(NPUKIT_OP_FMA, a, b, c); }
inline Value operator>(Operand a, Operand b) { return Apply(NPUKIT_OP_LT, b, a); }
inline Value operator>=(Operand a, Operand b) { return Apply(NPUKIT_OP_LE, b, a); }

#define NPUKIT_UNARY(name, op) \
  inline Value name(Value x) { return Apply(NPUKIT_OP_##op, x); }
#define NPUKIT_BINARY(name, op) \
  inline Value name(Operand a, Operand b) { return Apply(NPUKIT_OP_##op, a, b); }
// clang-format off
NPUKIT_UNARY(operator-, NEG) NPUKIT_UNARY(operator~, NOT) NPUKIT_UNARY(abs, ABS) NPUKIT_UNARY(floor, FLOOR)
NPUKIT_UNARY(sqrt, SQRT) NPUKIT_UNARY(exp, EXP) NPUKIT_UNARY(log, LOG) NPUKIT_UNARY(log1p, LOG1P)
NPUKIT_BINARY(operator+, ADD) NPUKIT_BINARY(operator-, SUB) NPUKIT_BINARY(operator*, MUL)
NPUKIT_BINARY(operator/, DIV) NPUKIT_BINARY(operator%, REM) NPUKIT_BINARY(minimum, MIN) NPUKIT_BINARY(maximum, MAX)
NPUKIT_BINARY(operator==, EQ) NPUKIT_BINARY(operator!=, NE) NPUKIT_BINARY(operator<, LT) NPUKIT_BINARY(operator<=, LE)
NPUKIT_BINARY(operator&, AND) NPUKIT_BINARY(operator|, OR) NPUKIT_BINARY(operator^, XOR)
NPUKIT_BINARY(operator<<, SHL) NPUKIT_BINARY(operator>>, SHR)
// clang-format on
#undef NPUKIT_UNARY
#undef NPUKIT_BINARY

}  // namespace npukit::vm
