// Single instructions as expressions of OpenCL C.
#pragma once

#include <string>

#include "core/vm/program.h"

namespace npukit::opencl {

// Replaces $0 to $9.
std::string Fill(std::string_view pattern, std::initializer_list<std::string> parts);

// The types in which a dtype is computed, and in which it is stored.
std::string ValueTypeName(int dtype);
std::string StoredTypeName(int dtype);

std::string Literal(vm::DType type, vm::Scalar value);
std::string Cast(const std::string& value, vm::DType from, vm::DType to);
// An instruction from NEG to COPYSIGN, whose arguments are of `type`.
std::string Apply(vm::Opcode op, vm::DType type, const std::string& a, const std::string& b, const std::string& c = "");

}  // namespace npukit::opencl
