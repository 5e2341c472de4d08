#include "core/drivers/host/schedule.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <stdexcept>

#include "core/drivers/host/chaining.h"
#include "core/drivers/kit/programs.h"
#include "core/vm/lowering.h"

namespace npukit::host {
namespace {

using vm::HasArg;
using vm::Instruction;

// The type of the arguments, a SELECT's condition aside.
DType ArgumentType(std::span<const Instruction> code, const Instruction& instruction) {
  const bool has_own_type = HasArg(instruction, 0) && instruction.opcode != NPUKIT_OP_SELECT;
  return vm::ValueType(has_own_type ? code[instruction.args[0]].dtype : instruction.dtype);
}

bool IsLink(const Instruction& instruction, DType from) {
  return VectorCode::Computes(instruction, from) && ChainLanes() > 0;
}

// Lays out the steps, each defining a value of its own, and then shares registers among those values.
class Scheduler {
 public:
  Scheduler(std::span<const Instruction> code, const std::vector<bool>& live, const std::vector<uint16_t>& total_of,
            bool resident)
      : code_(code), total_of_(total_of), resident_(resident), value_of_(code.size(), NPUKIT_NO_VALUE) {
    for (size_t id = 0; id < code.size(); ++id) {
      if (live[id]) live_.push_back(id);
      writes_[code[id].scope] += vm::IsWrite(code[id].opcode);
    }
  }

  Schedule Build() {
    int passes = 0;
    for (const int id : live_) {
      if (code_[id].scope == NPUKIT_UNIFORM) Emit(id, schedule_.uniform_steps);
      if (code_[id].opcode == NPUKIT_OP_REDUCE) passes = std::max<int>(passes, code_[id].phase);
      if (code_[id].scope == NPUKIT_ELEMENT) passes = std::max(passes, code_[id].phase + 1);
    }
    schedule_.passes.resize(passes);
    for (int phase = 0; phase < passes; ++phase) {
      EmitRowSteps(phase, schedule_.passes[phase].row_steps);
      EmitElementSteps(phase, schedule_.passes[phase]);
    }
    EmitRowSteps(passes, schedule_.final_steps);
    for (const int id : live_) {
      if (code_[id].scope == NPUKIT_ROW && vm::IsWrite(code_[id].opcode)) Emit(id, schedule_.final_steps);
    }
    FormChains(schedule_, values_);
    AssignRegisters();
    MakeChains(schedule_);
    return std::move(schedule_);
  }

 private:
  void EmitRowSteps(int phase, std::vector<TileStep>& steps) {
    for (const int id : live_) {
      const Instruction& instruction = code_[id];
      if (instruction.scope != NPUKIT_ROW || instruction.phase != phase || vm::IsWrite(instruction.opcode)) continue;
      if (instruction.opcode != NPUKIT_OP_REDUCE) {
        Emit(id, steps);
        continue;
      }
      TileStep step = WithArgument(Action::kTotal, instruction, NPUKIT_NO_VALUE);
      step.total = total_of_[id];
      step.loop = FindCast(TotalType(DType(instruction.dtype)), DType(instruction.dtype));
      value_of_[id] = Define(step, steps);
    }
  }

  void EmitElementSteps(int phase, Pass& pass) {
    pass_ = &pass;
    expanded_.assign(code_.size(), NPUKIT_NO_VALUE);
    for (const int id : live_) {
      if (!resident_ && code_[id].scope == NPUKIT_ELEMENT) value_of_[id] = NPUKIT_NO_VALUE;
    }
    for (const int id : live_) {
      if (code_[id].opcode != NPUKIT_OP_REDUCE || code_[id].phase != phase + 1) continue;
      TileStep step = WithArgument(Action::kFold, code_[id], ElementValue(code_[id].args[0]));
      pass.totals.push_back(step.total = total_of_[id]);
      Define(step, pass.element_steps);  // Its register is room to spell out a splat.
    }
    if (&pass == &schedule_.passes.back()) EmitElementEffects();
    pass_ = nullptr;
  }

  // Writes come last of all, after the loads that they might overwrite.
  void EmitElementEffects() {
    for (const bool writes : {false, true}) {
      for (const int id : live_) {
        if (code_[id].scope != NPUKIT_ELEMENT || !vm::HasEffect(code_[id].opcode)) continue;
        if (vm::IsWrite(code_[id].opcode) == writes) ElementValue(id);
        for (int i = 0; i < 3; ++i) {
          if (HasArg(code_[id], i)) ElementValue(code_[id].args[i]);
        }
      }
    }
  }

  // Instruction `id`, for each element of this pass's tiles.
  uint16_t ElementValue(int id) {
    const Instruction& instruction = code_[id];
    if (instruction.scope == NPUKIT_ROW) {
      if (expanded_[id] == NPUKIT_NO_VALUE) {
        expanded_[id] = Define(WithArgument(Action::kExpand, instruction, value_of_[id]), pass_->element_steps);
      }
      return expanded_[id];
    }
    if (value_of_[id] == NPUKIT_NO_VALUE) Emit(id, pass_->element_steps);
    return value_of_[id];
  }

  void Emit(int id, std::vector<TileStep>& steps) {
    const Instruction& instruction = code_[id];
    const auto op = vm::Opcode(instruction.opcode);
    const auto dtype = DType(instruction.dtype), type = vm::ValueType(dtype);
    const DType from = ArgumentType(code_, instruction);
    TileStep step = {Action::kLoop, instruction, from};
    for (uint16_t& arg : step.instruction.args) {
      if (arg != NPUKIT_NO_VALUE) arg = pass_ ? ElementValue(arg) : value_of_[arg];
    }
    switch (op) {
      case NPUKIT_OP_CONSTANT: step.action = Action::kConstant; break;
      case NPUKIT_OP_SCALAR: step.action = Action::kScalar; break;
      case NPUKIT_OP_INDEX: step.action = Action::kIndex; break;
      case NPUKIT_OP_CHECK_INDEX: step.action = Action::kCheckIndex; break;
      case NPUKIT_OP_ASSERT: step.action = Action::kAssert; break;
      case NPUKIT_OP_BITCAST: step.loop = FindCast(type, type); break;
      case NPUKIT_OP_LOAD:
        step.action = Action::kLoad;
        step.must_copy =
            (std::reduce(writes_, std::end(writes_)) > 1 && IsWritten(id)) || (!pass_ && !schedule_.passes.empty());
        step.loop = FindLoop(NPUKIT_OP_SELECT, type);
        if (HasArg(instruction, 2) && !HasArg(instruction, 1) && ValueSize(type) == 4 && ChainLanes() > 0) {
          step = MaskInChain(step, steps);
        }
        break;
      case NPUKIT_OP_ATOMIC:
      case NPUKIT_OP_STORE:
        step.action = Action::kWrite;
        step.combiners = op == NPUKIT_OP_ATOMIC ? FindCombiners(npukit_combine(instruction.mode), type)
                                                : FindOverwriters(ValueSize(type));
        if (op == NPUKIT_OP_STORE && writes_[instruction.scope] == 1 && !vm::IsGuarded(instruction) && !steps.empty()) {
          TileStep& before = steps.back();
          // Loading a bool makes it 0 or 1, so that is no mere copy.
          const bool copies =
              before.action == Action::kLoad && before.instruction.dtype == dtype && dtype != NPUKIT_BOOL;
          before.feeds_store =
              (copies || (before.action == Action::kLoop && IsPlain(dtype))) && before.out == step.instruction.args[0];
        }
        break;
      case NPUKIT_OP_SCAN:
        step.action = Action::kScan;
        pass_->totals.push_back(step.total = total_of_[id]);
        break;
      case NPUKIT_OP_CAST:
        step.loop = FindCast(from, type);
        if (dtype == type) break;
        if (from != type) {
          TileStep widened = step;
          widened.instruction.dtype = type;
          step.instruction.args[0] = Define(widened, steps);
          step.from = type;
        }
        step.loop = FindRounding(dtype);
        break;
      default:
        if ((op == NPUKIT_OP_DIV || op == NPUKIT_OP_REM) && !vm::IsFloat(type)) step.action = Action::kDivide;
        step.loop = FindLoop(op, from);
    }
    value_of_[id] = Define(step, steps);
  }

  // Emits a load that leaves its mask to the step that it returns. So a chain can read the window in place.
  TileStep MaskInChain(TileStep load, std::vector<TileStep>& steps) {
    Instruction zero{};
    zero.opcode = NPUKIT_OP_CONSTANT;
    zero.dtype = vm::ValueType(load.instruction.dtype);
    TileStep select = WithArgument(Action::kLoop, zero, load.instruction.args[2]);
    select.instruction.opcode = NPUKIT_OP_SELECT;
    select.from = DType(zero.dtype);
    select.loop = load.loop;
    load.is_masked_later = true;
    select.instruction.args[1] = Define(load, steps);
    select.instruction.args[2] = Define(WithArgument(Action::kConstant, zero, NPUKIT_NO_VALUE), steps);
    return select;
  }

  bool IsWritten(int id) const {
    return std::ranges::any_of(
        code_, [&](const Instruction& user) { return vm::IsWrite(user.opcode) && std::ranges::count(user.args, id); });
  }

  static TileStep WithArgument(Action action, Instruction instruction, uint16_t value) {
    std::ranges::fill(instruction.args, NPUKIT_NO_VALUE);
    instruction.args[0] = value;
    return {action, instruction};
  }

  uint16_t Define(TileStep step, std::vector<TileStep>& steps) {
    if (values_ == NPUKIT_NO_VALUE) throw std::length_error("the program has too many phases for its length");
    if (step.action == Action::kLoop && IsLink(step.instruction, step.from)) step.action = Action::kLink;
    step.out = values_++;
    steps.push_back(step);
    return step.out;
  }

  // A linear scan. A step never writes the register of one of its arguments.
  void AssignRegisters() {
    std::vector<TileStep*> order;
    std::vector<size_t> last_use(values_);
    const auto append = [&](std::vector<TileStep>& steps) {
      const size_t end = order.size() + steps.size() - 1;
      for (TileStep& step : steps) {
        // The steps of a chain run at the same time.
        const size_t now = order.size() + std::max(step.members_left - 1, 0);
        last_use[step.out] = &steps == &schedule_.uniform_steps ? SIZE_MAX : now;
        for (const uint16_t arg : step.instruction.args) {
          // A row's value is needed by every tile of the pass.
          const size_t use = step.action == Action::kExpand ? end : now;
          if (arg != NPUKIT_NO_VALUE) last_use[arg] = std::max(last_use[arg], use);
        }
        order.push_back(&step);
      }
    };
    append(schedule_.uniform_steps);
    for (Pass& pass : schedule_.passes) append(pass.row_steps), append(pass.element_steps);
    append(schedule_.final_steps);

    std::vector<uint16_t> register_of(values_), holders;
    for (size_t position = 0; position < order.size(); ++position) {
      TileStep& step = *order[position];
      for (uint16_t& arg : step.instruction.args) {
        if (arg != NPUKIT_NO_VALUE) arg = register_of[arg];
      }
      auto free = std::ranges::find_if(holders, [&](uint16_t value) { return last_use[value] < position; });
      if (free == holders.end()) free = holders.insert(free, 0);
      *free = step.out;
      step.out = register_of[*free] = free - holders.begin();
    }
    schedule_.registers = holders.size();
  }

  const std::span<const Instruction> code_;
  const std::vector<uint16_t>& total_of_;
  const bool resident_;
  std::vector<int> live_;
  int writes_[NPUKIT_ELEMENT + 1] = {};  // By scope.
  Schedule schedule_;
  Pass* pass_ = nullptr;  // While its element steps are emitted.
  std::vector<uint16_t> value_of_, expanded_;
  uint16_t values_ = 0;
};

bool FillsNoRegister(std::span<const TileStep> steps) {
  const auto stays_in_place = [](const TileStep& step) {
    if (step.members_left > 0) return !step.kept;
    if (step.action == Action::kLoad) {
      return !vm::IsGuarded(step.instruction) && !step.must_copy &&
             (step.only_chained || IsPlain(step.instruction.dtype));
    }
    return step.action == Action::kExpand || step.action == Action::kFold;
  };
  return std::ranges::all_of(steps, stays_in_place);
}

}  // namespace

ScheduledProgram::ScheduledProgram(const npukit_program& program)
    : source_instructions(program.instructions, program.instructions + program.instruction_count),
      source(kit::WithInstructions(program, source_instructions.data())) {
  vm::Builder lowered;
  vm::ExpandCompoundReductions(program, lowered);
  const auto code = vm::Instructions(lowered.program());
  const std::vector<bool> live = vm::FindLive(code);

  std::vector<uint16_t> total_of(code.size());
  for (size_t id = 0; id < code.size(); ++id) {
    if (!live[id]) continue;
    const Instruction& instruction = code[id];
    const int op = instruction.opcode;
    cost += vm::CostOf(instruction);
    facts.Add(instruction);
    if (op != NPUKIT_OP_REDUCE && op != NPUKIT_OP_SCAN) continue;
    const auto combine = npukit_combine(instruction.mode);
    const auto type = DType(instruction.dtype);
    total_of[id] = totals.size();
    totals.push_back({type, vm::Identity(combine, TotalType(type)), FindFolds(combine, type),
                      FindFolds(combine, TotalType(type)).columns});
  }
  resident = Scheduler(code, live, total_of, true).Build();
  streaming = Scheduler(code, live, total_of, false).Build();

  fills_no_register =
      FillsNoRegister(resident.passes.empty() ? resident.final_steps : resident.passes[0].element_steps);
  const int busy_scope = resident.passes.empty() ? NPUKIT_ROW : NPUKIT_ELEMENT;
  std::vector<uint64_t> maps_of(code.size());
  for (size_t id = 0; id < code.size(); ++id) {
    const Instruction& instruction = code[id];
    const int op = instruction.opcode;
    if (vm::UsesMap(op)) maps_of[id] = uint64_t{1} << instruction.map;
    for (const uint16_t arg : instruction.args) {
      if (arg != NPUKIT_NO_VALUE) maps_of[id] |= maps_of[arg];
    }
    const bool is_gather = op == NPUKIT_OP_LOAD && HasArg(instruction, 1);
    if (live[id] && is_gather) offset_maps.push_back(maps_of[instruction.args[1]]);
    const bool stays_in_place = vm::IsWrite(op) || (op == NPUKIT_OP_LOAD && !vm::IsGuarded(instruction));
    if (live[id] && instruction.scope == busy_scope && !stays_in_place &&
        !IsLink(instruction, ArgumentType(code, instruction))) {
      unchained_maps.push_back(maps_of[id]);
    }
  }
  collisions = Collisions(code, live);
  for (const bool writes : {true, false}) {
    for (size_t id = 0; id < code.size(); ++id) {
      const int op = code[id].opcode;
      if (live[id] && vm::IsAccess(op) && vm::IsWrite(op) == writes && code[id].scope == busy_scope) {
        busy_maps.push_back(code[id].map);
      }
    }
  }
}

}  // namespace npukit::host
