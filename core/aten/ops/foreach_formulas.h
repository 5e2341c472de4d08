// The op table's formulas, as the _foreach_ ops use them. tools/codegen/foreach.py writes the definitions.
#pragma once

#include <array>
#include <string_view>

#include "core/vm/builder.h"

namespace npukit::aten {

// What a formula computes on, at one position of the lists.
struct ForeachOperands {
  static constexpr size_t kMostArguments = 4;

  vm::Builder& code;
  vm::DType dtype;                               // Of the tensors.
  std::array<vm::Value, kMostArguments> values;  // The op's arguments, in order.
};

using ForeachFormula = vm::Value (*)(const ForeachOperands& operands);

// For floats, of an overload of `_foreach_NAME` and of its in-place form. Null if the table has none.
ForeachFormula FindForeachFormula(std::string_view name, std::string_view overload);

// Of `linalg_vector_norm`. Null if this order has no formula of its own.
ForeachFormula FindNormFormula(double order);

}  // namespace npukit::aten
