#include "core/drivers/host/chaining.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace npukit::host {
namespace {

std::vector<std::vector<TileStep>*> ListsOf(Schedule& schedule) {
  std::vector lists = {&schedule.uniform_steps};
  for (Pass& pass : schedule.passes) {
    lists.insert(lists.end(), {&pass.row_steps, &pass.element_steps});
  }
  lists.push_back(&schedule.final_steps);
  return lists;
}

template <class Visit>
void ForEachUse(Schedule& schedule, const Visit& visit) {
  for (const std::vector<TileStep>* steps : ListsOf(schedule)) {
    for (const TileStep& step : *steps) {
      for (int i = 0; i < 3; ++i) {
        if (vm::HasArg(step.instruction, i)) {
          visit(step, i);
        }
      }
    }
  }
}

class Chainer {
 public:
  Chainer(Schedule& schedule, size_t values) : uses_(values), is_narrow_load_(values) {
    ForEachUse(schedule, [&](const TileStep& user, int i) { ++uses_[user.instruction.args[i]]; });
  }

  // A step that needs no member of the open chain goes ahead of it.
  void Reorder(std::vector<TileStep>& steps) {
    for (const TileStep& step : steps) {
      is_narrow_load_[step.out] = step.action == Action::kLoad && !IsPlain(step.instruction.dtype);
      if (IsMember(step)) {
        if (chain_.size() == kLongestChain) {
          Close();
        }
        chain_.push_back(step);
        continue;
      }
      if (step.action == Action::kWrite || step.feeds_store) {
        Close();
      } else if (NeedsChain(step)) {
        CloseSourcesOf(step);
      }
      ordered_.push_back(step);
    }
    Close();
    steps = std::exchange(ordered_, {});
  }

 private:
  static int CountUses(const TileStep& user, const TileStep& source) {
    return int(std::ranges::count(user.instruction.args, source.out));
  }

  bool NeedsChain(const TileStep& step) const {
    return std::ranges::any_of(chain_, [&](const TileStep& member) { return CountUses(step, member) > 0; });
  }

  bool IsMember(const TileStep& step) const {
    const vm::Instruction& instruction = step.instruction;
    if (step.action == Action::kWrite) {
      const bool is_fed = chain_.empty() && !ordered_.empty() && ordered_.back().feeds_store;
      const bool is_plain_store = instruction.opcode == NPUKIT_OP_STORE && !vm::IsGuarded(instruction);
      return is_plain_store && ValueSize(instruction.dtype) == 4 && !is_fed;
    }
    if (step.action == Action::kFold) {
      const bool has_room = size_t(std::ranges::count(chain_, Action::kFold, &TileStep::action)) < kMostSums;
      return instruction.mode == NPUKIT_SUM && instruction.dtype == NPUKIT_FLOAT32 && has_room &&
             (!chain_.empty() || is_narrow_load_[instruction.args[0]]);
    }
    return step.action == Action::kLink;
  }

  // The other members stay open, so that a masked load does not cut in two the arithmetic around it.
  void CloseSourcesOf(const TileStep& step) {
    std::vector<TileStep> sources;
    std::vector<TileStep> others;
    for (const TileStep& member : std::views::reverse(chain_)) {
      const auto uses_member = [&](const TileStep& user) { return CountUses(user, member) > 0; };
      const bool is_source = uses_member(step) || std::ranges::any_of(sources, uses_member);
      (is_source ? sources : others).push_back(member);
    }
    chain_.assign(sources.rbegin(), sources.rend());
    Close();
    chain_.assign(others.rbegin(), others.rend());
  }

  void Close() {
    for (size_t i = 0; i < chain_.size(); ++i) {
      int uses_inside = 0;
      for (const TileStep& user : chain_) {
        uses_inside += CountUses(user, chain_[i]);
      }
      chain_[i].kept = uses_[chain_[i].out] > uses_inside;
      chain_[i].members_left = chain_.size() - i;
    }
    ordered_.insert(ordered_.end(), chain_.begin(), chain_.end());
    chain_.clear();
  }

  std::vector<int> uses_;
  std::vector<bool> is_narrow_load_;
  std::vector<TileStep> ordered_;
  std::vector<TileStep> chain_;
};

}  // namespace

void FormChains(Schedule& schedule, size_t values) {
  if (ChainLanes() > 0) {
    Chainer chainer(schedule, values);
    for (std::vector<TileStep>* steps : ListsOf(schedule)) {
      // Uniform steps run on one point, which no code is worth writing for.
      if (steps != &schedule.uniform_steps) {
        chainer.Reorder(*steps);
      }
    }
  }
  std::vector<bool> is_overrun(values);
  std::vector<bool> leaves_chains(values);
  ForEachUse(schedule, [&](const TileStep& user, int i) {
    if (user.members_left == 0) {
      const uint16_t value = user.instruction.args[i];
      leaves_chains[value] = true;
      const bool is_exact = user.action == Action::kFold || (user.action == Action::kWrite && i == 0);
      is_overrun[value] = is_overrun[value] || !is_exact;
    }
  });
  for (std::vector<TileStep>* steps : ListsOf(schedule)) {
    for (TileStep& step : *steps) {
      step.read_exactly = !is_overrun[step.out];
      step.only_chained = !leaves_chains[step.out];
    }
  }
}

void MakeChains(Schedule& schedule) {
  for (std::vector<TileStep>* steps : ListsOf(schedule)) {
    for (size_t i = 0; i < steps->size(); i += std::max<size_t>((*steps)[i].members_left, 1)) {
      TileStep& first = (*steps)[i];
      if (first.members_left > 0) {
        schedule.chains.push_back(std::make_unique<Chain>(std::span<const TileStep>(&first, first.members_left)));
        first.chain = schedule.chains.back().get();
      }
    }
  }
}

}  // namespace npukit::host
