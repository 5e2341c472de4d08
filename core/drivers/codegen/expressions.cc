#include "core/drivers/codegen/expressions.h"

#include <bit>

namespace npukit::codegen {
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

// $5 ends the name of a function.
const char* CommonPattern(vm::Opcode op) {
  switch (op) {
    case NPUKIT_OP_NEG: return "-$0";
    case NPUKIT_OP_ABS: return "fabs$5($0)";
    case NPUKIT_OP_ADD: return "$0 + $1";
    case NPUKIT_OP_SUB: return "$0 - $1";
    case NPUKIT_OP_MUL: return "$0 * $1";
    case NPUKIT_OP_DIV: return "$0 / $1";
    case NPUKIT_OP_REM: return "fmod$5($0, $1)";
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
    case NPUKIT_OP_ROUND: return "rint$5($0)";
    default: return nullptr;
  }
}

// The least value for one that does not fit.
const char* TruncationPattern(vm::DType to) {
  return to == NPUKIT_INT64 ? "$0 > -0x1p63f && $0 < 0x1p63f ? (long)$0 : (long)0x8000000000000000ul"
                            : "$0 > -0x1p31f && $0 < 0x1p31f ? (int)$0 : (int)0x80000000u";
}

}  // namespace

std::string Fill(std::string_view pattern, std::initializer_list<Part> parts) {
  std::string text;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '$') {
      text += parts.begin()[pattern[++i] - '0'].text;
    } else {
      text += pattern[i];
    }
  }
  return text;
}

std::string ValueTypeName(int dtype) {
  const bool is_wide = vm::SizeOf(dtype) == 8;
  if (vm::IsFloat(dtype)) {
    return is_wide ? "double" : "float";
  }
  return is_wide ? "long" : "int";
}

std::string StoredTypeName(int dtype) {
  constexpr const char* kNames[] = {"uchar", "ushort", "uint", "ulong"};
  return kNames[std::countr_zero(unsigned(vm::SizeOf(dtype)))];
}

std::string Decode(int dtype, const std::string& stored) {
  return Fill("decode_$0($1)", {vm::kDTypes[dtype].name, stored});
}

std::string Encode(int dtype, const std::string& value) {
  return Fill("encode_$0($1)", {vm::kDTypes[dtype].name, value});
}

std::string Literal(vm::DType type, vm::Scalar value) {
  const bool is_wide = vm::SizeOf(type) == 8;
  return Decode(type, is_wide ? std::to_string(uint64_t(value.i)) + "ul" : std::to_string(uint32_t(value.i)) + "u");
}

std::string Cast(const std::string& value, vm::DType from, vm::DType to) {
  if (to == NPUKIT_BOOL) {
    return value + " != 0";
  }
  const char* pattern = vm::IsFloat(from) && !vm::IsFloat(to) ? TruncationPattern(to) : "($1)$0";
  const std::string wide = Fill(pattern, {value, ValueTypeName(to)});
  return vm::ValueType(to) == to ? wide : Decode(to, Encode(to, wide));
}

std::string Apply(const Dialect& dialect, vm::Opcode op, vm::DType type, const std::string& a, const std::string& b,
                  const std::string& c) {
  const char* pattern = vm::IsFloat(type) ? nullptr : IntegerPattern(op, type);
  if (pattern == nullptr) {
    pattern = CommonPattern(op);
  }
  if (pattern == nullptr) {
    // The others have the names of C's functions.
    constexpr const char* kCalls[] = {"", "$6$5($0)", "$6$5($0, $1)", "$6$5($0, $1, $2)"};
    pattern = kCalls[vm::kOpcodes[op].arity];
  }
  const std::string_view suffix = type == NPUKIT_FLOAT32 ? dialect.float32_suffix : "";
  return Fill(pattern, {a, b, c, ValueTypeName(type), 8 * vm::SizeOf(type), suffix, vm::kOpcodes[op].name});
}

}  // namespace npukit::codegen
