// Single instructions as expressions.
#pragma once

#include <string>

#include "core/drivers/codegen/dialect.h"
#include "core/vm/program.h"

namespace npukit::codegen {

// A piece of text, which a number becomes too.
struct Part {
  Part(std::string text) : text(std::move(text)) {}
  Part(std::string_view text) : text(text) {}
  Part(const char* text) : text(text) {}
  Part(int number) : text(std::to_string(number)) {}

  std::string text;
};

// Replaces $0 to $9.
std::string Fill(std::string_view pattern, std::initializer_list<Part> parts);

// The types in which a dtype is computed, and in which it is stored.
std::string ValueTypeName(int dtype);
std::string StoredTypeName(int dtype);

// From a stored value, and to one.
std::string Decode(int dtype, const std::string& stored);
std::string Encode(int dtype, const std::string& value);

std::string Literal(vm::DType type, vm::Scalar value);
std::string Cast(const std::string& value, vm::DType from, vm::DType to);
// An instruction from NEG to COPYSIGN, whose arguments are of `type`.
std::string Apply(const Dialect& dialect, vm::Opcode op, vm::DType type, const std::string& a, const std::string& b,
                  const std::string& c = "");

}  // namespace npukit::codegen
