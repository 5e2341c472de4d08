// A kernel's source while it is written, and the names that its pieces share.
#pragma once

#include "core/drivers/codegen/expressions.h"
#include "core/drivers/codegen/target.h"
#include "core/drivers/codegen/words.h"

namespace npukit::codegen {

// Instruction 3 is the variable v3, which is an array if it differs among the points of a tile. Inside a loop over
// those, `i` is the point: its step times SLOTS, plus its slot. For each step, row2 and element2 are the values of map
// 2, and has_row and has_element say whether it is real. One that is not stands in for the first, so it may load, but
// must have no effect.
class Text {
 public:
  Text(const Routine& routine, const Variant& variant, const Target& target)
      : routine(routine), variant(variant), target(target), code(routine.code()), words(routine, variant) {}

  void Line(std::string_view pattern, std::initializer_list<Part> parts = {}) { source += Fill(pattern, parts) + "\n"; }

  // How many values of a scope a tile has.
  int Width(int scope) const {
    if (scope == routine.finest_scope()) {
      return variant.points();
    }
    return scope == NPUKIT_ROW && variant.shape == Shape::kColumns ? variant.slots : 1;
  }
  int Steps(int scope) const { return scope == routine.finest_scope() ? variant.steps : 1; }
  static std::string PlaceName(int scope) { return scope == NPUKIT_ROW ? "row" : "element"; }
  // Whether the point is real.
  static std::string IsLive(int scope) {
    return scope == NPUKIT_UNIFORM ? "1" : Fill("has_$0[i / SLOTS]", {PlaceName(scope)});
  }

  // At a point of its own scope, or of a finer one.
  std::string Value(int id, const std::string& point = "i") const {
    if (id == NPUKIT_NO_VALUE) {
      return "";
    }
    const int width = Width(code[id].scope);
    return Fill(width == 1 ? "v$0" : "v$0[($1) % $2]", {id, point, width});
  }
  void Declare(int id) {
    const int width = Width(code[id].scope);
    Line(width == 1 ? "  $0 v$1;" : "  $0 v$1[$2];", {ValueTypeName(code[id].dtype), id, width});
  }

  static std::string Word(int index) { return Fill("WORDS[$0]", {index}); }
  std::string Combined(const vm::Instruction& fold, const std::string& a, const std::string& b) const {
    return Apply(*target.dialect, vm::kCombines[fold.mode].opcode, vm::ValueType(fold.dtype), a, b);
  }

  const Routine& routine;
  const Variant& variant;
  const Target& target;
  const std::span<const vm::Instruction> code;
  const WordLayout words;
  std::string source;
};

}  // namespace npukit::codegen
