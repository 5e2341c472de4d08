#include "core/vm/splitting.h"

#include <algorithm>
#include <map>

#include "core/vm/rewriter.h"

namespace npukit::vm {
namespace {

using Ids = std::vector<int>;
using Over = RowSplit::Over;

bool IsFold(const Instruction& instruction) {
  return IsReduction(instruction.opcode) || instruction.opcode == NPUKIT_OP_SCAN;
}

// A fold is a reduction or a scan. One stage finds each part's total of it. Another combines those into the row's
// result, or for a scan into the total before each part, and later stages load that.
class Splitter {
 public:
  explicit Splitter(const npukit_program& program) : program_(program), code_(Instructions(program)) {
    for (const Instruction& instruction : code_) {
      int depth = 0;
      for (const uint16_t arg : instruction.args) {
        depth = std::max(depth, arg == NPUKIT_NO_VALUE ? 0 : depths_[arg]);
      }
      depths_.push_back(depth + int(IsFold(instruction)));
    }
  }

  RowSplit Split() {
    const int deepest = depths_.empty() ? 0 : std::ranges::max(depths_);
    std::vector<RowSplit::Stage> totals;
    for (int depth = 1; depth <= deepest; ++depth) {
      totals.push_back(Rewrite(Over::kParts, FoldsAt(depth)));
    }
    // These come first, to learn which results are needed.
    RowSplit::Stage elements = Rewrite(Over::kParts, Effects(/*of_elements=*/true));
    RowSplit::Stage rows = Rewrite(Over::kRows, Effects(/*of_elements=*/false));
    for (int depth = 1; depth <= deepest; ++depth) {
      Add(std::move(totals[depth - 1]));
      Add(CombineTotals(FoldsAt(depth)));
    }
    Add(std::move(elements));
    // Last, since the others may load what it overwrites.
    Add(std::move(rows));
    return std::move(split_);
  }

 private:
  Ids FoldsAt(int depth) const {
    Ids folds;
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (IsFold(code_[id]) && depths_[id] == depth) {
        folds.push_back(id);
      }
    }
    return folds;
  }

  // Leaves out a check that an earlier stage has made on its way.
  Ids Effects(bool of_elements) const {
    Ids effects;
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (HasEffect(code_[id].opcode) && (code_[id].scope == NPUKIT_ELEMENT) == of_elements && !is_done_[id]) {
        effects.push_back(id);
      }
    }
    return effects;
  }

  int NewArray(DType dtype, bool has_layers) {
    split_.arrays.push_back({dtype, has_layers});
    return int(split_.arrays.size()) - 1;
  }

  Access In(int array, RowSplit::Map map, npukit_scope scope) const {
    return {int(program_.buffer_count) + array, int(program_.map_count) + map, split_.arrays[array].dtype, scope};
  }

  Access Result(int fold, RowSplit::Map map, npukit_scope scope = NPUKIT_ROW) {
    if (!results_.contains(fold)) {
      results_[fold] = NewArray(DType(code_[fold].dtype), code_[fold].opcode == NPUKIT_OP_SCAN);
    }
    return In(results_[fold], map, scope);
  }

  void StoreTotals(int fold, const Rewriter& rewriter, Builder& out) {
    const Instruction& instruction = code_[fold];
    const auto combine = npukit_combine(instruction.mode);
    const Value x = rewriter.ValueOf(instruction.args[0]);
    std::vector<Value> totals = {out.Reduce(combine, x)};
    if (instruction.opcode == NPUKIT_OP_ARG_REDUCE) {
      totals.push_back(out.ArgReduce(combine, x, rewriter.ValueOf(instruction.args[1])));
    } else if (instruction.opcode == NPUKIT_OP_WELFORD) {
      totals.push_back(out.Welford(x));
      totals.push_back(out.Reduce(NPUKIT_SUM, out.Cast(1, NPUKIT_INT32)));
    }
    for (const Value total : totals) {
      totals_[fold].push_back(NewArray(total.type(), /*has_layers=*/true));
      out.Store(In(totals_[fold].back(), RowSplit::kPart, NPUKIT_ROW), total);
    }
  }

  std::vector<Value> LoadTotals(int fold, Builder& out) const {
    std::vector<Value> totals;
    for (const int array : totals_.at(fold)) {
      totals.push_back(out.Load(In(array, RowSplit::kPart, NPUKIT_ELEMENT)));
    }
    return totals;
  }

  Value ReduceTotals(int fold, Builder& out) const {
    const auto combine = npukit_combine(code_[fold].mode);
    const std::vector<Value> totals = LoadTotals(fold, out);
    if (code_[fold].opcode == NPUKIT_OP_ARG_REDUCE) {
      return out.ArgReduce(combine, totals[0], totals[1]);
    }
    const Value total = out.Reduce(combine, totals[0]);
    if (code_[fold].opcode == NPUKIT_OP_REDUCE) {
      return total;
    }
    // The deviations within the parts, and those of their means.
    const Value count = out.Cast(totals[2], total.type());
    const Value mean = total / out.Reduce(NPUKIT_SUM, count);
    const Value gap = totals[0] / count - mean;
    return out.Reduce(NPUKIT_SUM, totals[1] + count * gap * gap);
  }

  // What `goals` depend on, short of the terms of finished reductions.
  std::vector<bool> Needed(const Ids& goals) const {
    std::vector<bool> needed(code_.size());
    for (int id = int(code_.size()) - 1; id >= 0; --id) {
      const bool is_goal = std::ranges::binary_search(goals, id);
      needed[id] = needed[id] || is_goal;
      if (!is_goal && (!needed[id] || IsReduction(code_[id].opcode))) {
        continue;
      }
      for (const uint16_t arg : code_[id].args) {
        if (arg != NPUKIT_NO_VALUE) {
          needed[arg] = true;
        }
      }
    }
    return needed;
  }

  // The goals are effects, or folds whose totals are wanted.
  RowSplit::Stage Rewrite(Over over, const Ids& goals) {
    auto out = std::make_unique<Builder>(Builder::kLargestCapacity);
    Rewriter rewriter(*out);
    const std::vector<bool> needed = Needed(goals);
    for (int id = 0; id < std::ssize(code_); ++id) {
      const Instruction& instruction = code_[id];
      const auto combine = npukit_combine(instruction.mode);
      if (!needed[id]) {
        rewriter.Drop();
      } else if (!IsFold(instruction)) {
        rewriter.Keep(instruction);
        is_done_[id] = true;
      } else if (std::ranges::binary_search(goals, id)) {
        StoreTotals(id, rewriter, *out);
        rewriter.Drop();
      } else if (over == Over::kRows) {
        rewriter.Replace(ReduceTotals(id, *out));
      } else if (IsReduction(instruction.opcode)) {
        rewriter.Replace(out->Load(Result(id, RowSplit::kRow)));
      } else {
        const Value before = out->Load(Result(id, RowSplit::kPart));
        const Value within = out->Scan(combine, rewriter.ValueOf(instruction.args[0]));
        rewriter.Replace(out->Apply(kCombines[combine].opcode, before, within));
      }
    }
    return {over, std::move(out)};
  }

  RowSplit::Stage CombineTotals(const Ids& folds) {
    auto out = std::make_unique<Builder>(Builder::kLargestCapacity);
    for (const int id : folds) {
      if (!results_.contains(id)) {
        continue;
      }
      if (IsReduction(code_[id].opcode)) {
        out->Store(Result(id, RowSplit::kRow), ReduceTotals(id, *out));
      } else {
        const auto combine = npukit_combine(code_[id].mode);
        const Value total = LoadTotals(id, *out)[0];
        out->Store(Result(id, RowSplit::kRow), out->Constant(total.type(), Identity(combine, total.type())));
        out->Store(Result(id, RowSplit::kNextPart, NPUKIT_ELEMENT), out->Scan(combine, total));
      }
    }
    return {Over::kRows, std::move(out)};
  }

  void Add(RowSplit::Stage stage) {
    if (stage.code->program().instruction_count > 0) {
      split_.stages.push_back(std::move(stage));
    }
  }

  const npukit_program& program_;
  const std::span<const Instruction> code_;
  std::vector<int> depths_;  // The folds in an instruction's longest chain, itself included.
  std::vector<bool> is_done_ = std::vector<bool>(code_.size());
  // From a fold to the numbers of its arrays.
  std::map<int, std::vector<int>> totals_;
  std::map<int, int> results_;
  RowSplit split_;
};

}  // namespace

std::optional<RowSplit> SplitRows(const npukit_program& program) {
  RowSplit split = Splitter(program).Split();
  if (program.buffer_count + split.arrays.size() > NPUKIT_MAX_BUFFERS ||
      program.map_count + RowSplit::kMapCount > NPUKIT_MAX_MAPS) {
    return std::nullopt;
  }
  return split;
}

}  // namespace npukit::vm
