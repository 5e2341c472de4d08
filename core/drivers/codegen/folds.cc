#include "core/drivers/codegen/folds.h"

#include <set>

#include "core/drivers/codegen/monoid.h"

namespace npukit::codegen {
namespace {

using Exchanges = std::vector<Node>;

// Kahan's sum. It runs once for each tile, whose own terms are added as a tree, so it costs next to nothing.
// $0 is the type, $1 the sum, $2 what it has lost, and $3 the term.
constexpr std::string_view kCompensatedSum =
    "{ const $0 term = $3 - $2, sum = $1 + term; $2 = sum - sum == 0 ? sum - $1 - term : 0; $1 = sum; }";

class FoldOfInstruction : public Fold {
 public:
  FoldOfInstruction(Text& text, int id) : text_(text), id_(id), instruction_(text.code[id]) {}

 protected:
  std::string Argument(int index) const { return text_.Value(instruction_.args[index]); }
  // The running value of a row, which by default is that of point `i`.
  std::string Running(const char* name, const char* point = "i") const {
    return Fill("$0$1[$2 % ROWS_OF_THREAD]", {name, id_, point});
  }
  // A scan begins again in each pass that needs it.
  void Reset(const char* name, const std::string& type, const std::string& value) {
    if (declared_.insert(name).second) {
      text_.Line("  $0 $1$2[ROWS_OF_THREAD];", {type, name, id_});
    }
    text_.Line("  EACH(ROWS_OF_THREAD) $0 = $1;", {Running(name), value});
  }
  void BeginJoin() {
    text_.Declare(id_);
    text_.Line("  EACH(ROWS_OF_THREAD) {");
  }

  Text& text_;
  const int id_;
  const vm::Instruction& instruction_;

 private:
  std::set<std::string> declared_;
};

class Reduction : public FoldOfInstruction {
 public:
  using FoldOfInstruction::FoldOfInstruction;

  void Begin() override {
    Reset("total", monoid_.type, monoid_.identity);
    if (is_compensated_) {
      Reset("lost", monoid_.type, "0");
    }
  }

  void Add(const Exchanges&) override {
    text_.Line("  {");
    monoid_.DeclareTotals("terms", Argument(0));
    text_.Line("    EACH(ROWS_OF_THREAD) $0\n  }", {Accumulate("i", "terms[i]")});
  }

  void Join(const Exchanges& exchanges) override {
    BeginJoin();
    monoid_.Join(text_.Value(id_), Running("total"), exchanges);
    text_.Line("  }");
  }

 protected:
  std::string Accumulate(const char* point, const std::string& term) const {
    const std::string total = Running("total", point);
    if (is_compensated_) {
      return Fill(kCompensatedSum, {monoid_.type, total, Running("lost", point), term});
    }
    return Fill("$0 = $1;", {total, monoid_.Of(total, term)});
  }

  const Monoid monoid_{text_, instruction_.mode, instruction_.dtype};
  const bool is_compensated_ =
      instruction_.mode == NPUKIT_SUM && vm::IsFloat(instruction_.dtype) && !text_.variant.holds_row;
};

// It defines its value as it goes, so it is never joined.
class Scan : public Reduction {
 public:
  using Reduction::Reduction;

  void Add(const Exchanges& exchanges) override {
    text_.Declare(id_);
    text_.Line("  {");
    monoid_.DeclareTerms("terms", Argument(0));
    text_.Line("    UNROLLED for (int first = 0; first < STEPS * SLOTS; first += ELEMENTS_OF_STEP) {");
    text_.Line("    EACH(ELEMENTS_OF_STEP - 1) terms[first + i + 1] = $0;",
               {monoid_.Of("terms[first + i]", "terms[first + i + 1]")});
    monoid_.ScanLanes("terms[first + ELEMENTS_OF_STEP - 1]", exchanges);
    if (is_compensated_) {
      text_.Line("    before -= $0;", {Running("lost", "first")});
    }
    text_.Line("    EACH(ELEMENTS_OF_STEP) {");
    text_.Line("      const $0 within = $1;", {monoid_.type, monoid_.Of("before", "terms[first + i]")});
    text_.Line("      $0 = $1;\n    }",
               {text_.Value(id_, "first + i"), monoid_.Of(Running("total", "first"), "within")});
    text_.Line("    $0\n    }\n  }", {Accumulate("first", "total")});
  }
};

// A lane keeps its best value, and the least index at which it met that.
class ArgReduction : public FoldOfInstruction {
 public:
  using FoldOfInstruction::FoldOfInstruction;

  void Begin() override {
    Reset("best", values_.type, values_.identity);
    Reset("least", indices_.type, indices_.identity);
  }

  void Add(const Exchanges&) override {
    text_.Line("  {");
    values_.DeclareTotals("bests", Argument(0));
    text_.Line("    EACH(ROWS_OF_THREAD) {\n      bests[i] = $0;", {values_.Of(Running("best"), "bests[i]")});
    text_.Line("      $0 = $1;", {Running("least"), IfBest(Running("best"), "bests[i]", Running("least"))});
    text_.Line("      $0 = bests[i];\n    }", {Running("best")});
    indices_.DeclareTotals("leasts", IfBest(Argument(0), Running("best"), Argument(1)));
    text_.Line("    EACH(ROWS_OF_THREAD) $0 = $1;\n  }",
               {Running("least"), indices_.Of(Running("least"), "leasts[i]")});
  }

  void Join(const Exchanges& exchanges) override {
    BeginJoin();
    text_.Line("    $0 best;", {values_.type});
    values_.Join("best", Running("best"), exchanges);
    indices_.Join(text_.Value(id_), IfBest(Running("best"), "best", Running("least")), exchanges);
    text_.Line("  }");
  }

 private:
  std::string IfBest(const std::string& value, const std::string& best, const std::string& index) const {
    return Fill("($0 == $1 || $0 != $0 ? $2 : $3)", {value, best, index, indices_.identity});
  }

  const Monoid values_{text_, instruction_.mode, text_.code[instruction_.args[0]].dtype};
  const Monoid indices_{text_, NPUKIT_LEAST, instruction_.dtype};
};

// Merges each tile's mean and squared deviations into the lane's (Chan, Golub and LeVeque, 1979). Means are counted
// from the lane's first element, so that a large mean costs no precision.
class Welford : public FoldOfInstruction {
 public:
  using FoldOfInstruction::FoldOfInstruction;

  void Begin() override {
    for (const char* name : {"origin", "mean", "squares"}) {
      Reset(name, sum_.type, "0");
    }
    text_.Line("  Index count$0 = 0;", {id_});
  }

  void Add(const Exchanges&) override {
    text_.Line(
        "  if (has_element[0]) {\n    int added = 0;\n    EACH(STEPS) added += has_element[i] * ELEMENTS_OF_STEP;");
    text_.Line("    const $0 before = count$1, each = ($0)1 / added, share = added / (before + added);",
               {sum_.type, id_});
    text_.Line("    EACH(ROWS_OF_THREAD) if (count$0 == 0) $1 = $2;", {id_, Running("origin"), Argument(0)});
    const std::string shifted = Fill("($0 - $1)", {Argument(0), Running("origin")});
    sum_.DeclareTotals("means", shifted);
    text_.Line("    EACH(ROWS_OF_THREAD) means[i] *= each;");
    sum_.DeclareTotals("squares", Fill("$0 * $0", {Fill("($0 - means[i % ROWS_OF_THREAD])", {shifted})}));
    text_.Line("    EACH(ROWS_OF_THREAD) {\n      const $0 gap = means[i] - $1;", {sum_.type, Running("mean")});
    text_.Line("      $0 += gap * share;", {Running("mean")});
    text_.Line("      $0 += squares[i] + gap * (before * share) * gap;\n    }", {Running("squares")});
    text_.Line("    count$0 += added;\n  }", {id_});
  }

  void Join(const Exchanges& exchanges) override {
    BeginJoin();
    text_.Line("    const $0 count = count$1;\n    $0 sum;", {sum_.type, id_});
    sum_.Join("sum", Fill("count * ($0 + $1)", {Running("origin"), Running("mean")}), exchanges);
    text_.Line("    const $0 gap = $1 - sum / (($0)element_count * ELEMENTS_OF_STEP) + $2;",
               {sum_.type, Running("origin"), Running("mean")});
    sum_.Join(text_.Value(id_), Fill("count > 0 ? $0 + count * gap * gap : 0", {Running("squares")}), exchanges);
    text_.Line("  }");
  }

 private:
  const Monoid sum_{text_, NPUKIT_SUM, instruction_.dtype};
};

// A row in registers can be read twice for nothing: for its mean, and for the deviations from that.
class WelfordOfHeldRow : public FoldOfInstruction {
 public:
  using FoldOfInstruction::FoldOfInstruction;

  void Begin() override {}
  void Add(const Exchanges&) override {}

  void Join(const Exchanges& exchanges) override {
    text_.Declare(id_);
    text_.Line("  {");
    sum_.DeclareTotals("means", Argument(0));
    text_.Line("    EACH(ROWS_OF_THREAD) {");
    sum_.Join("means[i]", "means[i]", exchanges);
    text_.Line("    means[i] /= ($0)element_count * ELEMENTS_OF_STEP;\n    }", {sum_.type});
    sum_.DeclareTotals("squares", Fill("($0 - $1) * ($0 - $1)", {Argument(0), "means[i % ROWS_OF_THREAD]"}));
    text_.Line("    EACH(ROWS_OF_THREAD)");
    sum_.Join(text_.Value(id_), "squares[i]", exchanges);
    text_.Line("  }");
  }

 private:
  const Monoid sum_{text_, NPUKIT_SUM, instruction_.dtype};
};

// The sum of exp(x - shift), in a pass before the shift is known. A lane sums exp(x - its greatest x so far).
class SumOfExponentials : public FoldOfInstruction {
 public:
  SumOfExponentials(Text& text, int id, const ShiftedExponent& exponent)
      : FoldOfInstruction(text, id), x_(text.Value(exponent.x)), shift_(text.Value(exponent.shift)) {}

  void Begin() override {
    Reset("peak", greatest_.type, greatest_.identity);
    Reset("total", sum_.type, "0");
  }

  void Add(const Exchanges&) override {
    text_.Line("  {");
    greatest_.DeclareTotals("shifts", x_);
    text_.Line("    EACH(ROWS_OF_THREAD) {");
    text_.Line("      const $0 peak = $1;", {sum_.type, greatest_.Of(Running("peak"), "shifts[i]")});
    text_.Line("      shifts[i] = peak - peak == 0 ? peak : 0;");
    text_.Line("      $0 *= $1;", {Running("total"), Exp(Running("peak"), "shifts[i]")});
    text_.Line("      $0 = peak;\n    }", {Running("peak")});
    sum_.DeclareTotals("terms", Exp(x_, "shifts[i % ROWS_OF_THREAD]"));
    text_.Line("    EACH(ROWS_OF_THREAD) $0 += terms[i];\n  }", {Running("total")});
  }

  void Join(const Exchanges& exchanges) override {
    BeginJoin();
    const std::string own =
        Fill("lane < element_count ? $0 * $1 : 0", {Running("total"), Exp(Running("peak"), shift_)});
    sum_.Join(text_.Value(id_), own, exchanges);
    text_.Line("  }");
  }

 private:
  std::string Exp(const std::string& x, const std::string& shift) const {
    return Apply(*text_.target.dialect, NPUKIT_OP_EXP, vm::DType(instruction_.dtype), x + " - " + shift, "");
  }

  const std::string x_;
  const std::string shift_;
  const Monoid greatest_{text_, NPUKIT_GREATEST, instruction_.dtype};
  const Monoid sum_{text_, NPUKIT_SUM, instruction_.dtype};
};

}  // namespace

std::unique_ptr<Fold> FoldFor(Text& text, const Node& node) {
  const int id = node.ids[0];
  if (node.exponent) {
    return std::make_unique<SumOfExponentials>(text, id, *node.exponent);
  }
  if (text.variant.holds_row && text.code[id].opcode == NPUKIT_OP_WELFORD) {
    return std::make_unique<WelfordOfHeldRow>(text, id);
  }
  switch (text.code[id].opcode) {
    case NPUKIT_OP_SCAN: return std::make_unique<Scan>(text, id);
    case NPUKIT_OP_ARG_REDUCE: return std::make_unique<ArgReduction>(text, id);
    case NPUKIT_OP_WELFORD: return std::make_unique<Welford>(text, id);
    default: return std::make_unique<Reduction>(text, id);
  }
}

}  // namespace npukit::codegen
