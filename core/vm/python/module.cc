// _npukit.vm: the builder of programs, for compilers that are written in Python. _npukit/vm.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "core/vm/common_subexpressions.h"
#include "core/vm/optimizer.h"
#include "core/vm/serialization.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace npukit::vm {
namespace {

// Python names a value by the position of its instruction, so it holds no pointer into a builder.
using Id = uint16_t;
using OptionalId = std::optional<Id>;
using IdOrLiteral = std::variant<Id, Operand>;
// Of an opcode, a dtype or a combine, as in a listing.
using Name = std::string_view;

constexpr size_t kMostArguments = std::extent_v<decltype(Instruction::args)>;

template <class Info, size_t kCount>
int FindName(const Info (&table)[kCount], Name name, const std::string& what) {
  const Info* found = std::ranges::find(table, name, &Info::name);
  if (found == std::end(table)) {
    throw std::invalid_argument("there is no " + what + " \"" + std::string(name) + "\"");
  }
  return int(found - table);
}

DType DTypeNamed(Name name) { return DType(FindName(kDTypes, name, "dtype")); }
npukit_combine CombineNamed(Name name) { return npukit_combine(FindName(kCombines, name, "combine")); }

// An Access, with its values as Python names them.
struct Location {
  uint16_t buffer;
  uint16_t map;
  DType dtype;
  npukit_scope scope;
  OptionalId offset;
  OptionalId predicate;
};

// A finished program.
struct OwnedProgram {
  Builder code{Builder::kLargestCapacity};
};

// A Builder that checks the values it is given, and gives equal values the same id.
class NumberedBuilder {
 public:
  Instruction InstructionAt(Id id) {
    Instruction instruction = code_[At(id).id];
    for (uint16_t& arg : instruction.args) {
      if (arg != NPUKIT_NO_VALUE) {
        arg = IdOf(At(arg));
      }
    }
    return instruction;
  }

  Id Argument(uint16_t slot, Name type) { return IdOf(code_.Argument(slot, DTypeNamed(type))); }
  Id Index(uint16_t map, npukit_scope scope, Name type) { return IdOf(code_.Index(map, scope, DTypeNamed(type))); }
  Id Load(const Location& from) { return IdOf(code_.Load(AccessOf(from))); }
  void Store(const Location& to, Id x) { code_.Store(AccessOf(to), At(x)); }
  void Atomic(Name combine, const Location& to, Id x) { code_.Atomic(CombineNamed(combine), AccessOf(to), At(x)); }
  void Assert(Id condition, int64_t code) { code_.Assert(At(condition), code); }
  Id Cast(const IdOrLiteral& x, Name dtype) { return IdOf(code_.Cast(OperandOf(x), DTypeNamed(dtype))); }
  Id Bitcast(Id x) { return IdOf(code_.Bitcast(At(x))); }
  Id Reduce(Name combine, Id x) { return IdOf(code_.Reduce(CombineNamed(combine), At(x))); }
  Id ArgReduce(Name combine, Id x, Id index) { return IdOf(code_.ArgReduce(CombineNamed(combine), At(x), At(index))); }
  Id Philox(Id seed, Id offset, Id index) { return IdOf(code_.Philox(At(seed), At(offset), At(index))); }

  Id CheckIndex(Id index, Id size, bool allow_negative, OptionalId predicate) {
    return IdOf(code_.CheckIndex(At(index), At(size), allow_negative, AtOptional(predicate)));
  }

  Id Apply(Name name, const std::vector<IdOrLiteral>& operands) {
    const auto op = Opcode(FindName(kOpcodes, name, "opcode"));
    if (!IsArithmetic(op) || std::ssize(operands) != kOpcodes[op].arity) {
      throw std::invalid_argument(std::string(name) + " is no arithmetic on " + std::to_string(operands.size()) +
                                  " operands");
    }
    std::array<Operand, kMostArguments> args;
    for (size_t i = 0; i < operands.size(); ++i) {
      args[i] = OperandOf(operands[i]);
    }
    return IdOf(code_.Apply(op, args[0], args[1], args[2]));
  }

  Id Call(uint16_t function, Name dtype, const std::vector<Id>& operands) {
    if (operands.empty() || operands.size() > kMostArguments) {
      throw std::invalid_argument("a call has one to three operands, not " + std::to_string(operands.size()));
    }
    std::array<Value, kMostArguments> args;
    for (size_t i = 0; i < operands.size(); ++i) {
      args[i] = At(operands[i]);
    }
    return IdOf(code_.Call(function, DTypeNamed(dtype), args[0], args[1], args[2]));
  }

  nb::tuple Finish() const {
    nb::object program = nb::type<OwnedProgram>()();
    const SlotOrigins origins = Optimize(code_.program(), nb::cast<OwnedProgram&>(program).code);
    return nb::make_tuple(program, origins.buffers, origins.maps, origins.scalars);
  }

 private:
  Value At(Id id) {
    if (id >= code_.program().instruction_count) {
      throw std::out_of_range("the builder has no value " + std::to_string(id));
    }
    return {&code_, id};
  }

  Value AtOptional(OptionalId id) { return id ? At(*id) : Value{}; }

  Operand OperandOf(const IdOrLiteral& operand) {
    if (const Id* id = std::get_if<Id>(&operand)) {
      return At(*id);
    }
    return std::get<Operand>(operand);
  }

  Access AccessOf(const Location& at) {
    return {at.buffer, at.map, at.dtype, at.scope, AtOptional(at.offset), AtOptional(at.predicate)};
  }

  Id IdOf(Value value) {
    numbering_.Update(code_.program());
    return Id(numbering_.FirstOf(value.id));
  }

  Builder code_{Builder::kLargestCapacity};
  ValueNumbering numbering_;
};

std::vector<OptionalId> ArgumentsOf(const Instruction& instruction) {
  std::vector<OptionalId> args;
  for (const uint16_t arg : instruction.args) {
    args.push_back(arg == NPUKIT_NO_VALUE ? OptionalId() : arg);
  }
  return args;
}

std::optional<Name> CombineOf(const Instruction& instruction) {
  if (!Combines(instruction.opcode)) {
    return std::nullopt;
  }
  return kCombines[instruction.mode].name;
}

std::variant<int64_t, double> ImmediateOf(const Instruction& instruction) {
  if (IsFloat(instruction.dtype)) {
    return AsDouble(DType(instruction.dtype), instruction.immediate);
  }
  return instruction.immediate.i;
}

void BindTables(nb::module_& m) {
  nb::enum_<npukit_scope>(m, "Scope")
      .value("UNIFORM", NPUKIT_UNIFORM)
      .value("ROW", NPUKIT_ROW)
      .value("ELEMENT", NPUKIT_ELEMENT);

  const nb::dict value_types;
  for (const DTypeInfo& dtype : kDTypes) {
    value_types[nb::cast(dtype.name)] = kDTypes[dtype.value_type].name;
  }
  m.attr("VALUE_TYPES") = value_types;

  const nb::dict limits;
  limits["dimensions"] = NPUKIT_MAX_RANK;
  limits["buffers"] = NPUKIT_MAX_BUFFERS;
  limits["maps"] = NPUKIT_MAX_MAPS;
  limits["scalars"] = NPUKIT_MAX_SCALARS;
  limits["instructions"] = NPUKIT_MAX_INSTRUCTIONS;
  m.attr("LIMITS") = limits;

  nb::list comparisons;
  for (const OpcodeInfo& opcode : kOpcodes) {
    if (opcode.kind == OpcodeKind::kComparison) {
      comparisons.append(opcode.name);
    }
  }
  m.attr("COMPARISONS") = nb::tuple(comparisons);
}

void BindInstruction(nb::module_& m) {
  nb::class_<Instruction>(m, "Instruction")
      .def_prop_ro("op", [](const Instruction& i) { return kOpcodes[i.opcode].name; })
      .def_prop_ro("dtype", [](const Instruction& i) { return kDTypes[i.dtype].name; })
      .def_prop_ro("scope", [](const Instruction& i) { return npukit_scope(i.scope); })
      .def_prop_ro("combine", CombineOf)
      .def_prop_ro("args", ArgumentsOf)
      .def_prop_ro("immediate", ImmediateOf)
      .def_ro("mode", &Instruction::mode)
      .def_ro("slot", &Instruction::slot)
      .def_ro("map", &Instruction::map);
}

void BindProgram(nb::module_& m) {
  nb::class_<OwnedProgram>(m, "Program")
      .def(nb::init<>())
      .def_static("deserialize",
                  [](const nb::bytes& bytes) {
                    nb::object program = nb::type<OwnedProgram>()();
                    Deserialize({bytes.c_str(), bytes.size()}, nb::cast<OwnedProgram&>(program).code);
                    return program;
                  })
      .def("serialize",
           [](const OwnedProgram& program) {
             const std::string bytes = Serialize(program.code.program());
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("instructions",
           [](const OwnedProgram& program) {
             const std::span<const Instruction> code = Instructions(program.code.program());
             return std::vector(code.begin(), code.end());
           })
      .def("__str__", [](const OwnedProgram& program) { return Print(program.code.program()); });
}

void BindOperands(nb::module_& m) {
  nb::class_<Operand>(m, "Literal")
      .def(nb::init<bool>(), "number"_a.noconvert())
      .def(nb::init<int64_t>(), "number"_a.noconvert())
      .def(nb::init<double>(), "number"_a.noconvert());

  nb::class_<Location>(m, "Access")
      .def(
          "__init__",
          [](Location* self, uint16_t buffer, uint16_t map, Name dtype, npukit_scope scope, OptionalId offset,
             OptionalId predicate) { new (self) Location{buffer, map, DTypeNamed(dtype), scope, offset, predicate}; },
          "buffer"_a, "map"_a, "dtype"_a, "scope"_a, "offset"_a = nb::none(), "predicate"_a = nb::none());
}

void BindBuilder(nb::module_& m) {
  nb::class_<NumberedBuilder>(m, "Builder")
      .def(nb::init<>())
      .def("__getitem__", &NumberedBuilder::InstructionAt)
      .def("scalar", &NumberedBuilder::Argument)
      .def("index", &NumberedBuilder::Index)
      .def("load", &NumberedBuilder::Load)
      .def("store", &NumberedBuilder::Store)
      .def("atomic", &NumberedBuilder::Atomic)
      .def("check_index", &NumberedBuilder::CheckIndex, "index"_a, "size"_a, "allow_negative"_a,
           "predicate"_a = nb::none())
      .def("assert_", &NumberedBuilder::Assert)
      .def("cast", &NumberedBuilder::Cast)
      .def("bitcast", &NumberedBuilder::Bitcast)
      .def("apply", &NumberedBuilder::Apply)
      .def("reduce", &NumberedBuilder::Reduce)
      .def("arg_reduce", &NumberedBuilder::ArgReduce)
      .def("philox", &NumberedBuilder::Philox)
      .def("call", &NumberedBuilder::Call)
      .def("finish", &NumberedBuilder::Finish);
}

}  // namespace

NB_MODULE(vm, m) {
  // Torch keeps compiled code until the process ends, and nanobind would report its programs as leaks.
  nb::set_leak_warnings(false);
  const nb::exception<CapacityError> capacity_error(m, "CapacityError", PyExc_ValueError);
  BindTables(m);
  BindInstruction(m);
  BindProgram(m);
  BindOperands(m);
  BindBuilder(m);
}

}  // namespace npukit::vm
