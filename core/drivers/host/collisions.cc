#include "core/drivers/host/collisions.h"

#include <cstdlib>
#include <numeric>

namespace npukit::host {
namespace {

// An offset or a predicate with more parts than this is taken as one unknown.
constexpr int kMostParts = 16;

bool IsNumber(const vm::Instruction& instruction) {
  return instruction.opcode == NPUKIT_OP_CONSTANT || instruction.opcode == NPUKIT_OP_SCALAR;
}

// The size that the predicate has checked the index against, if any.
std::optional<vm::Instruction> BoundOf(std::span<const vm::Instruction> code, uint16_t index, uint16_t predicate) {
  std::vector<uint16_t> conditions = {predicate};
  for (size_t i = 0; i < conditions.size() && i < kMostParts && conditions[i] != NPUKIT_NO_VALUE; ++i) {
    const vm::Instruction& condition = code[conditions[i]];
    if (condition.opcode == NPUKIT_OP_AND) {
      conditions.insert(conditions.end(), {condition.args[0], condition.args[1]});
    } else if (condition.opcode == NPUKIT_OP_CHECK_INDEX && condition.mode == 0 && condition.args[0] == index &&
               IsNumber(code[condition.args[1]])) {
      return code[condition.args[1]];
    }
  }
  return {};
}

}  // namespace

Collisions::Collisions(std::span<const vm::Instruction> code, const std::vector<bool>& live) {
  int count = 0;
  const vm::Instruction* write = nullptr;
  for (size_t id = 0; id < code.size(); ++id) {
    const vm::Instruction& instruction = code[id];
    const bool is_scatter = instruction.opcode == NPUKIT_OP_STORE && vm::HasArg(instruction, 1);
    if (live[id] && (is_scatter || instruction.opcode == NPUKIT_OP_ATOMIC)) {
      write = &instruction;
      ++count;
    }
  }
  if (count != 1) {
    return;
  }
  map_ = write->map;
  if (vm::HasArg(*write, 1)) {
    AddSubscripts(code, write->args[1], write->args[2]);
  }
}

void Collisions::AddSubscripts(std::span<const vm::Instruction> code, uint16_t offset, uint16_t predicate) {
  std::vector<uint16_t> parts = {offset};
  for (size_t i = 0; i < parts.size(); ++i) {
    const vm::Instruction& part = code[parts[i]];
    const auto [a, b, c] = part.args;
    const bool is_product = part.opcode == NPUKIT_OP_MUL || part.opcode == NPUKIT_OP_FMA;
    if (part.scope == NPUKIT_UNIFORM) {
      continue;
    }
    if (part.opcode == NPUKIT_OP_ADD && parts.size() < kMostParts) {
      parts.insert(parts.end(), {a, b});
    } else if (is_product && IsNumber(code[b])) {
      subscripts_.push_back({code[b], BoundOf(code, a, predicate)});
      if (c != NPUKIT_NO_VALUE) {
        parts.push_back(c);
      }
    } else {
      subscripts_.push_back({std::nullopt, BoundOf(code, parts[i], predicate)});
    }
  }
}

bool Collisions::AreApart(const vm::MergedSpace& space, int dimension, const npukit_scalar* scalars) const {
  if (!map_) {
    return false;
  }
  const int64_t* strides = space.strides[*map_];
  const int64_t own = std::abs(strides[dimension]);
  double reach_below = 0;
  int64_t step_above = 0;
  const auto add = [&](int64_t stride, std::optional<int64_t> size) {
    if (size && std::abs(stride) < own) {
      reach_below += double(std::abs(stride)) * double(std::max<int64_t>(*size, 1) - 1);
    } else {
      step_above = std::gcd(step_above, stride);
    }
  };
  for (int d = 0; d < space.rank; ++d) {
    if (d != dimension) {
      add(strides[d], space.sizes[d]);
    }
  }
  const auto value = [&](const vm::Instruction& number) {
    return number.opcode == NPUKIT_OP_CONSTANT ? number.immediate.i : scalars[number.slot].i;
  };
  for (const auto& [stride, bound] : subscripts_) {
    add(stride ? value(*stride) : 1, bound ? std::optional(value(*bound)) : std::nullopt);
  }
  const double reach = reach_below + double(own) * double(space.sizes[dimension] - 1);
  return reach_below < double(own) && (step_above == 0 || reach < double(step_above));
}

}  // namespace npukit::host
