// The bookkeeping of a pass that writes one program from another.
#pragma once

#include <vector>

#include "core/vm/builder.h"

namespace npukit::vm {

// A pass calls Keep, Replace or Drop once for each instruction of the old program, in order.
class Rewriter {
 public:
  explicit Rewriter(Builder& out) : out_(out) {}

  // Appends the instruction, whose arguments are values of the old program.
  void Keep(Instruction instruction) {
    for (uint16_t& arg : instruction.args) {
      if (arg != NPUKIT_NO_VALUE) {
        arg = values_[arg].id;
      }
    }
    values_.push_back(out_.Append(instruction));
  }

  // Later instructions use this value of the new program instead.
  void Replace(Value value) { values_.push_back(value); }

  // No instruction that is kept may use it.
  void Drop() { values_.emplace_back(); }

  // What a value of the old program has become.
  Value ValueOf(int id) const { return values_[id]; }

 private:
  Builder& out_;
  std::vector<Value> values_;
};

}  // namespace npukit::vm
