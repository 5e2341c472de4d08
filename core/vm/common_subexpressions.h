// Common subexpression elimination, by value numbering.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "core/vm/builder.h"

namespace npukit::vm {

// Finds the instructions that repeat an earlier one, in a program that may still be growing. Equal loads are repeats
// even with a store between them, since a load gives what was there before the launch. A write is never a repeat.
class ValueNumbering {
 public:
  // Reads the instructions that `program` has gained since the last call.
  void Update(const npukit_program& program);

  // The first instruction that gives the same value as instruction `id`, which may be itself.
  int FirstOf(int id) const { return first_[id]; }

 private:
  using Bytes = std::array<std::byte, sizeof(Instruction)>;

  std::map<Bytes, uint16_t> known_;
  std::vector<uint16_t> first_;
};

// Writes `program` into an empty `out`, without the instructions that repeat an earlier one.
void EliminateCommonSubexpressions(const npukit_program& program, Builder& out);

}  // namespace npukit::vm
