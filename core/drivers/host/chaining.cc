#include "core/drivers/host/chaining.h"

#include <algorithm>

namespace npukit::host {
namespace {

bool Uses(const TileStep& user, const TileStep& source) {
  return std::ranges::count(user.instruction.args, source.out);
}

bool IsSum(const TileStep& step) {
  return step.action == Action::kFold && step.instruction.mode == NPUKIT_SUM &&
         step.instruction.dtype == NPUKIT_FLOAT32;
}

// A step that needs no link of the open chain goes ahead of it.
void Gather(std::vector<TileStep>& steps, const std::vector<int>& uses) {
  std::vector<TileStep> ordered, chain;
  const auto close = [&](const TileStep* next) {
    if (!chain.empty()) chain.back().feeds_sum = next && IsSum(*next) && Uses(*next, chain.back());
    for (size_t i = 0; i < chain.size(); ++i) {
      const bool handed_on = i + 1 < chain.size() ? Uses(chain[i + 1], chain[i]) : chain[i].feeds_sum;
      chain[i].links_left = chain.size() - i;
      chain[i].kept = !handed_on || uses[chain[i].out] != 1;
    }
    ordered.insert(ordered.end(), chain.begin(), chain.end());
    chain.clear();
  };
  for (const TileStep& step : steps) {
    const bool is_link = step.action == Action::kLink;
    const auto feeds = [&](const TileStep& link) { return Uses(step, link); };
    if (is_link ? chain.size() == kLongestChain : step.action == Action::kWrite || std::ranges::any_of(chain, feeds)) {
      close(&step);
    }
    (is_link ? chain : ordered).push_back(step);
  }
  close(nullptr);
  steps = std::move(ordered);
}

}  // namespace

void FormChains(Schedule& schedule, size_t values) {
  std::vector lists = {&schedule.uniform_steps, &schedule.final_steps};
  for (Pass& pass : schedule.passes) lists.insert(lists.end(), {&pass.row_steps, &pass.element_steps});
  std::vector<int> uses(values);
  std::vector<bool> overrun(values);
  for (const std::vector<TileStep>* steps : lists) {
    for (const TileStep& step : *steps) {
      for (int i = 0; i < 3; ++i) {
        if (!vm::HasArg(step.instruction, i)) continue;
        const bool is_stored = step.instruction.opcode == NPUKIT_OP_STORE && i == 0;
        ++uses[step.instruction.args[i]];
        if (step.action != Action::kLink && step.action != Action::kFold && !is_stored) {
          overrun[step.instruction.args[i]] = true;
        }
      }
    }
  }
  for (std::vector<TileStep>* steps : lists) {
    for (TileStep& step : *steps) step.read_exactly = !overrun[step.out];
    Gather(*steps, uses);
  }
}

}  // namespace npukit::host
