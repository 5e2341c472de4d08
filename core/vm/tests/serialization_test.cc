#include "core/vm/serialization.h"

#include <doctest/doctest.h>

#include <cmath>
#include <functional>
#include <stdexcept>

namespace npukit::vm {
namespace {

using doctest::Contains;

void BuildSample(Builder& b) {
  const Value x = b.Load({0, 0, NPUKIT_BFLOAT16, NPUKIT_ELEMENT});
  const Value largest = b.Reduce(NPUKIT_GREATEST, x);
  const Value scale = b.Argument(2, NPUKIT_FLOAT64);
  b.Assert(largest != NAN, 7);
  b.Atomic(NPUKIT_SUM, {1, 1, NPUKIT_FLOAT64}, b.Call(3, NPUKIT_FLOAT64, x - largest, scale) * 0.1);
}

TEST_CASE("a program comes back as it was") {
  Builder before;
  BuildSample(before);
  Builder after;
  Deserialize(Serialize(before.program()), after);
  CHECK(Print(after.program()) == Print(before.program()));
  CHECK(Serialize(after.program()) == Serialize(before.program()));
  CHECK(after.program().buffer_count == 2);
  CHECK(after.program().map_count == 2);
  CHECK(after.program().scalar_count == 3);
}

TEST_CASE("a change to any byte, a missing end and a listing are refused") {
  Builder b;
  BuildSample(b);
  const std::string bytes = Serialize(b.program());
  Builder out;
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 1;
    CHECK_THROWS_WITH_AS(Deserialize(damaged, out), Contains("damaged"), std::invalid_argument);
    CHECK_THROWS_AS(Deserialize(bytes.substr(0, i), out), std::invalid_argument);
  }
  CHECK_THROWS_AS(Deserialize(Print(b.program()), out), std::invalid_argument);
}

TEST_CASE("an instruction that points outside a table is refused, even with a right checksum") {
  Builder b;
  BuildSample(b);
  const std::function<void(Instruction&)> faults[] = {
      [](Instruction& i) { i.opcode = kCallOpcode + 1; },
      [](Instruction& i) { i.dtype = NPUKIT_DTYPE_COUNT; },
      [](Instruction& i) { i.scope = NPUKIT_ELEMENT + 1; },
      [](Instruction& i) { i.mode = NPUKIT_PARITY + 1; },
      [](Instruction& i) { i.args[0] = 1; },
  };
  for (const auto& damage : faults) {
    npukit_program program = b.program();
    std::vector code(program.instructions, program.instructions + program.instruction_count);
    damage(code[1]);
    program.instructions = code.data();
    Builder out;
    CHECK_THROWS_WITH(Deserialize(Serialize(program), out), "instruction 1 of a serialized program is malformed");
  }
}

}  // namespace
}  // namespace npukit::vm
