// What the code that a compiler generates calls: serialized programs, and allocation without the dispatcher.
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "core/aten/compiled.h"
#include "core/aten/launch/op_scope.h"
#include "core/runtime/launch/launch.h"
#include "core/runtime/python/gil.h"
#include "core/vm/facts.h"
#include "core/vm/fixed_vector.h"
#include "core/vm/serialization.h"

namespace py = pybind11;

namespace npukit::aten {
namespace {

using Integers = c10::SmallVector<int64_t, 64>;

void AppendIntegers(const py::tuple& tuple, Integers& integers) {
  for (const py::handle item : tuple) integers.push_back(item.cast<int64_t>());
}

class Program {
 public:
  Program(const std::string& name, c10::DeviceIndex device, const py::bytes& serialized,
          const std::vector<std::string>& messages, py::object otherwise)
      : name_(runtime::Intern(name)), device_(device), otherwise_(std::move(otherwise)) {
    vm::Builder builder;
    vm::Deserialize(std::string_view(serialized), builder);
    program_ = builder.program();
    const std::string error = vm::Verify(program_);
    TORCH_CHECK_VALUE(error.empty(), "The program ", name, " is malformed: ", error);
    instructions_.assign(program_.instructions, program_.instructions + program_.instruction_count);
    program_.instructions = instructions_.data();
    facts_ = vm::ProgramFacts(program_);
    for (vm::Instruction& instruction : instructions_) {
      if (instruction.opcode == NPUKIT_OP_ASSERT) {
        instruction.immediate.i = runtime::Intern(messages.at(instruction.immediate.i)).id;
      }
    }
  }

  void Call(py::tuple tensors, py::tuple parallel, py::tuple reduced, py::tuple maps, py::tuple scalars) const {
    const size_t rank = parallel.size() + reduced.size();
    Integers sizes, steps;
    AppendIntegers(parallel, sizes);
    if (std::ranges::count(sizes, 0)) return;
    AppendIntegers(reduced, sizes);
    for (const py::handle map : maps) AppendIntegers(map.cast<py::tuple>(), steps);
    TORCH_CHECK_VALUE(tensors.size() == program_.buffer_count && scalars.size() == program_.scalar_count &&
                          steps.size() == program_.map_count * (rank + 1) && rank <= NPUKIT_MAX_RANK,
                      "The arguments do not fit the program ", name_.text);
    const auto parallel_rank = uint16_t(parallel.size());
    vm::FixedVector<vm::Scalar, NPUKIT_MAX_SCALARS> numbers;
    for (const vm::DType type : std::span(facts_.scalar_types).first(program_.scalar_count)) {
      const py::object number = scalars[numbers.size()];
      numbers.push_back(vm::IsFloat(type) ? vm::FloatScalar(type, number.cast<double>())
                                          : vm::Cast({.i = number.cast<int64_t>()}, NPUKIT_INT64, type));
    }
    c10::SmallVector<const Tensor*, 16> operands;
    for (const py::handle tensor : tensors) {
      TORCH_CHECK_TYPE(THPVariable_Check(tensor.ptr()), "The program ", name_.text, " takes tensors");
      operands.push_back(&THPVariable_Unpack(tensor.ptr()));
    }
    try {
      const runtime::GilRelease unlocked;  // A full queue makes the launch wait.
      Translated([&] {
        const OpScope scope(name_);
        runtime::Device& device = DeviceOf(device_);
        vm::FixedVector<npukit_buffer, NPUKIT_MAX_BUFFERS> buffers;
        for (const Tensor* tensor : operands) {
          buffers.push_back(Reach(*tensor, device, facts_.buffer_accesses[buffers.size()]));
        }
        const npukit_launch launch = {sizeof launch, parallel_rank, uint16_t(rank), 0,
                                      sizes.data(),  steps.data(),  buffers.data(), numbers.data()};
        if (!runtime::LaunchProgram(device.current_stream(), OpScope::op(), program_, launch)) ReportNondeterministic();
      });
    } catch (const Declined& declined) {
      otherwise_(declined.what())(tensors, parallel, reduced, maps, scalars);
    }
  }

 private:
  // A graph may take a view that reaches past the tensor that it was given.
  static npukit_buffer Reach(const Tensor& tensor, const runtime::Device& device, uint32_t access) {
    npukit_buffer buffer = BufferOf(tensor, device, access);
    if (buffer.extent) buffer.extent = tensor.storage().nbytes() - tensor.storage_offset() * tensor.itemsize();
    return buffer;
  }

  runtime::Name& name_;
  const c10::DeviceIndex device_;
  const py::object otherwise_;
  std::vector<vm::Instruction> instructions_;
  npukit_program program_;
  vm::ProgramFacts facts_;
};

Tensor Allocate(py::tuple sizes, py::tuple strides, at::ScalarType type, c10::DeviceIndex device) {
  Integers shape, steps;
  AppendIntegers(sizes, shape);
  AppendIntegers(strides, steps);
  const runtime::GilRelease unlocked;  // Emptying the cache waits for the device.
  return Translated([&] { return NewTensor(shape, steps, at::dtype(type).device(kNpu, device)); });
}

}  // namespace

void BindCompiled(py::module_& m) {
  py::class_<Program>(m, "Program")
      .def(py::init<const std::string&, c10::DeviceIndex, const py::bytes&, const std::vector<std::string>&,
                    py::object>())
      .def("__call__", &Program::Call);
  m.def("allocate", Allocate);
}

}  // namespace npukit::aten
