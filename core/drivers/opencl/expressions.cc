#include "core/drivers/opencl/expressions.h"

#include <bit>

namespace npukit::opencl {
namespace {

// $0 to $2 are the arguments, $3 their type and $4 its width. Arithmetic is unsigned, so that it wraps.
const char* IntegerPattern(vm::Opcode op, vm::DType type) {
  switch (op) {
    case NPUKIT_OP_NEG: return "-(u$3)$0";
    case NPUKIT_OP_ABS: return "$0 < 0 ? -(u$3)$0 : (u$3)$0";
    case NPUKIT_OP_ADD: return "(u$3)$0 + (u$3)$1";
    case NPUKIT_OP_SUB: return "(u$3)$0 - (u$3)$1";
    case NPUKIT_OP_MUL: return "(u$3)$0 * (u$3)$1";
    case NPUKIT_OP_DIV: return "$1 == 0 ? RAISE(3, 0, 0) : $1 == -1 ? ($3)-(u$3)$0 : $0 / $1";
    case NPUKIT_OP_REM: return "$1 == 0 ? RAISE(3, 0, 0) : $1 == -1 ? 0 : $0 % $1";
    case NPUKIT_OP_POW: return "power($0, $1)";
    case NPUKIT_OP_FMA: return "(u$3)$0 * (u$3)$1 + (u$3)$2";
    case NPUKIT_OP_NOT: return type == NPUKIT_BOOL ? "!$0" : "~$0";
    case NPUKIT_OP_SHL: return "(u$3)$1 >= $4 ? 0 : (u$3)$0 << $1";
    case NPUKIT_OP_SHR: return "$0 >> ((u$3)$1 >= $4 ? $4 - 1 : $1)";
    default: return nullptr;
  }
}

const char* CommonPattern(vm::Opcode op) {
  switch (op) {
    case NPUKIT_OP_NEG: return "-$0";
    case NPUKIT_OP_ABS: return "fabs($0)";
    case NPUKIT_OP_ADD: return "$0 + $1";
    case NPUKIT_OP_SUB: return "$0 - $1";
    case NPUKIT_OP_MUL: return "$0 * $1";
    case NPUKIT_OP_DIV: return "$0 / $1";
    case NPUKIT_OP_REM: return "fmod($0, $1)";
    case NPUKIT_OP_MIN: return "$0 != $0 || $0 < $1 ? $0 : $1";
    case NPUKIT_OP_MAX: return "$0 != $0 || $0 > $1 ? $0 : $1";
    case NPUKIT_OP_EQ: return "$0 == $1";
    case NPUKIT_OP_NE: return "$0 != $1";
    case NPUKIT_OP_LT: return "$0 < $1";
    case NPUKIT_OP_LE: return "$0 <= $1";
    case NPUKIT_OP_SELECT: return "$0 ? $1 : $2";
    case NPUKIT_OP_AND: return "$0 & $1";
    case NPUKIT_OP_OR: return "$0 | $1";
    case NPUKIT_OP_XOR: return "$0 ^ $1";
    case NPUKIT_OP_ROUND: return "rint($0)";
    default: return nullptr;
  }
}

}  // namespace

std::string Fill(std::string_view pattern, std::initializer_list<std::string> parts) {
  std::string text;
  for (size_t i = 0; i < pattern.size(); ++i) {
    pattern[i] == '$' ? text += parts.begin()[pattern[++i] - '0'] : text += pattern[i];
  }
  return text;
}

std::string ValueTypeName(int dtype) {
  const bool wide = vm::SizeOf(dtype) == 8;
  return vm::IsFloat(dtype) ? (wide ? "double" : "float") : (wide ? "long" : "int");
}

std::string StoredTypeName(int dtype) {
  constexpr const char* kNames[] = {"uchar", "ushort", "uint", "ulong"};
  return kNames[std::countr_zero(unsigned(vm::SizeOf(dtype)))];
}

std::string Literal(vm::DType type, vm::Scalar value) {
  const std::string bits =
      vm::SizeOf(type) == 8 ? std::to_string(uint64_t(value.i)) + "ul" : std::to_string(uint32_t(value.i)) + "u";
  return Fill("as_$0($1)", {ValueTypeName(type), bits});
}

std::string Cast(const std::string& value, vm::DType from, vm::DType to) {
  if (to == NPUKIT_BOOL) return value + " != 0";
  const char* pattern = !vm::IsFloat(from) || vm::IsFloat(to) ? "($1)$0"
                        : to == NPUKIT_INT64                  ? "fabs($0) < 0x1p63f ? (long)$0 : LONG_MIN"
                                                              : "fabs($0) < 0x1p31f ? (int)$0 : INT_MIN";
  const std::string wide = Fill(pattern, {value, ValueTypeName(to)});
  return vm::ValueType(to) == to ? wide : Fill("decode_$0(encode_$0($1))", {std::string(vm::kDTypes[to].name), wide});
}

std::string Apply(vm::Opcode op, vm::DType type, const std::string& a, const std::string& b, const std::string& c) {
  const char* pattern = vm::IsFloat(type) ? nullptr : IntegerPattern(op, type);
  if (!pattern) pattern = CommonPattern(op);
  if (pattern) return Fill(pattern, {a, b, c, ValueTypeName(type), vm::SizeOf(type) == 8 ? "64" : "32"});
  // The others have the names of OpenCL's functions.
  constexpr const char* kCalls[] = {"", "$0($1)", "$0($1, $2)", "$0($1, $2, $3)"};
  return Fill(kCalls[vm::kOpcodes[op].arity], {std::string(vm::kOpcodes[op].name), a, b, c});
}

}  // namespace npukit::opencl
