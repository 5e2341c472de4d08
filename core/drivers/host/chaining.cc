#include "core/drivers/host/chaining.h"

#include <algorithm>

namespace npukit::host {
namespace {

bool Uses(const Step& user, const Step& source) { return std::ranges::count(user.instruction.args, source.out); }

// A step that needs no link of the open chain goes ahead of it.
void Gather(std::vector<Step>& steps, const std::vector<int>& uses) {
  std::vector<Step> ordered, chain;
  const auto close = [&] {
    for (size_t i = 0; i < chain.size(); ++i) {
      chain[i].links_left = chain.size() - i;
      chain[i].kept = i + 1 == chain.size() || uses[chain[i].out] != 1 || !Uses(chain[i + 1], chain[i]);
    }
    ordered.insert(ordered.end(), chain.begin(), chain.end());
    chain.clear();
  };
  for (const Step& step : steps) {
    const bool is_link = step.action == Action::kLink;
    const auto feeds = [&](const Step& link) { return Uses(step, link); };
    if (is_link ? chain.size() == kLongestChain : step.action == Action::kWrite || std::ranges::any_of(chain, feeds)) {
      close();
    }
    (is_link ? chain : ordered).push_back(step);
  }
  close();
  steps = std::move(ordered);
}

}  // namespace

void FormChains(Schedule& schedule, size_t values) {
  std::vector lists = {&schedule.uniform_steps, &schedule.final_steps};
  for (Pass& pass : schedule.passes) lists.insert(lists.end(), {&pass.row_steps, &pass.element_steps});
  std::vector<int> uses(values);
  std::vector<bool> overrun(values);
  for (const std::vector<Step>* steps : lists) {
    for (const Step& step : *steps) {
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
  for (std::vector<Step>* steps : lists) {
    for (Step& step : *steps) step.read_exactly = !overrun[step.out];
    Gather(*steps, uses);
  }
}

}  // namespace npukit::host
