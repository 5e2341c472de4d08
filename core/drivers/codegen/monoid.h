// The text that combines values: within a tile, and across the lanes of a row.
#pragma once

#include "core/drivers/codegen/loops.h"
#include "core/drivers/codegen/text.h"

namespace npukit::codegen {

// One way to combine values of one type.
class Monoid {
 public:
  Monoid(Text& text, int combine, int dtype)
      : type(ValueTypeName(dtype)),
        identity(Literal(vm::ValueType(dtype), vm::Identity(npukit_combine(combine), vm::ValueType(dtype)))),
        text_(text),
        combine_(combine),
        dtype_(vm::ValueType(dtype)) {}

  std::string Of(const std::string& a, const std::string& b) const;

  // Declares the array `name`, with `term` for each point `i` of the tile that is real, and otherwise the identity.
  void DeclareTerms(const std::string& name, const std::string& term) const;
  // Likewise, and then adds them up as a tree, so that it begins with a total for each of the thread's rows.
  void DeclareTotals(const std::string& name, const std::string& term) const;

  // Sets `result` to the total of every lane's `own`.
  void Join(const std::string& result, const std::string& own, const std::vector<Node>& exchanges) const;
  // Declares that as `total`, and as `before` the total of the lanes before this one.
  void ScanLanes(const std::string& own, const std::vector<Node>& exchanges) const;

  const std::string type;
  const std::string identity;

 private:
  void Exchange(const std::vector<Node>& exchanges, const std::string& update) const;

  Text& text_;
  const int combine_;
  const vm::DType dtype_;
};

}  // namespace npukit::codegen
