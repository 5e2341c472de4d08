#include "core/drivers/kit/status.h"

#include <doctest/doctest.h>

#include <thread>

#include "core/drivers/kit/programs.h"
#include "core/vm/trial.h"

namespace npukit::kit {
namespace {

template <class Thrown>
npukit_status StatusOfThrowing(const Thrown& thrown) {
  return Catching([&] { throw Thrown(thrown); });
}

void Halve(int number, int* out_half) {
  DeclineUnless(number % 2 == 0, "it is odd");
  *out_half = number / 2;
}

TEST_CASE("an entry passes on its arguments, and gives what is thrown as a status") {
  npukit_status (*const halve)(int, int*) = Entry<Halve>;
  int half = 0;
  const npukit_status done = halve(6, &half);
  CHECK(done.code == NPUKIT_OK);
  CHECK(done.message == nullptr);
  CHECK(half == 3);
  const npukit_status declined = halve(7, &half);
  CHECK(declined.code == NPUKIT_DECLINED);
  CHECK(std::string(declined.message) == "it is odd");
}

TEST_CASE("each kind of exception has its code") {
  CHECK(StatusOfThrowing(Failure(NPUKIT_DEVICE_LOST, "unplugged")).code == NPUKIT_DEVICE_LOST);
  CHECK(StatusOfThrowing(std::bad_alloc()).code == NPUKIT_OUT_OF_MEMORY);
  CHECK(StatusOfThrowing(std::out_of_range("far")).code == NPUKIT_INVALID);
  CHECK(StatusOfThrowing(42).code == NPUKIT_INVALID);
}

TEST_CASE("a message of any length is whole, and outlasts the failures of other threads") {
  for (const size_t length : {0, 511, 512, 100000}) {
    const std::string text(length, 'x');
    const npukit_status status = StatusOfThrowing(Failure(NPUKIT_INVALID, text));
    std::thread([&] { StatusOfThrowing(Failure(NPUKIT_INVALID, std::string(length + 1, 'y'))); }).join();
    CHECK(status.message == text);
  }
}

TEST_CASE("a newer instruction is declined, and a broken program or launch is invalid") {
  vm::Trial trial({4});
  trial.code.Store(trial.AddBuffer(NPUKIT_FLOAT32, 4, {1}), 1.0);
  npukit_program program = trial.code.program();
  CHECK(Catching([&] { CheckProgram(program); }).code == NPUKIT_OK);
  CHECK(Catching([&] { CheckLaunch(program, trial.launch()); }).code == NPUKIT_OK);
  trial.sizes[0] = 5;
  CHECK(Catching([&] { CheckLaunch(program, trial.launch()); }).code == NPUKIT_INVALID);

  std::vector<vm::Instruction> code(program.instructions, program.instructions + program.instruction_count);
  program.instructions = code.data();
  code.back().slot = 1;
  CHECK(Catching([&] { CheckProgram(program); }).code == NPUKIT_INVALID);
  code.back().opcode = NPUKIT_OPCODE_COUNT;
  CHECK(Catching([&] { CheckProgram(program); }).code == NPUKIT_DECLINED);
}

}  // namespace
}  // namespace npukit::kit
