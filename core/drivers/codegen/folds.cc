#include "core/drivers/codegen/folds.h"

namespace npukit::codegen {
namespace {

// An exchange gives each lane the `total` of several, and for a scan adds those of the earlier ones to `before`.
// $0 and $1 are its bits, $2 is the type, $3 the identity, $4 combines `total` and `other`, and $5 updates `before`.
constexpr std::string_view kShuffle =
    R"c(    UNROLLED for (int bit = $0; bit < $1; ++bit) if (bit >= LANE_SHIFT && bit < LANE_SHIFT + LANE_BITS) {
      const $2 other = SHUFFLE(total, 1 << bit), earlier = other;
      if (thread >> bit & 1) { $5 }
      total = $4;
    })c";

constexpr std::string_view kShare = R"c(    {
      const int low = LANE_SHIFT > $0 ? LANE_SHIFT : $0, high = LANE_SHIFT + LANE_BITS < $1 ? LANE_SHIFT + LANE_BITS : $1;
      const int count = high > low ? 1 << (high - low) : 1, own = thread >> low & (count - 1);
      WHERE_NEEDED(count > 1) {
        IN_SHARED $2* totals = (IN_SHARED $2*)shared;
        totals[thread] = total;
        SHARED_BARRIER;
        total = $3;
        for (int j = 0; j < count; ++j) {
          const $2 other = totals[thread + (j - own) * (1 << low)], earlier = total;
          if (j == own) { $5 }
          total = $4;
        }
        SHARED_BARRIER;
      }
    })c";

// Kahan's sum. It runs once for each tile, whose own terms are added as a tree, so it costs next to nothing.
// $0 is the type, $1 the sum, $2 what it has lost, and $3 the term.
constexpr std::string_view kCompensatedSum =
    "{ const $0 term = $3 - $2, sum = $1 + term; $2 = sum - sum == 0 ? sum - $1 - term : 0; $1 = sum; }";

bool IsCompensated(const Text& text, const vm::Instruction& fold) {
  return fold.mode == NPUKIT_SUM && vm::IsFloat(fold.dtype) && !text.variant.holds_row;
}

std::string IdentityOf(const vm::Instruction& fold) {
  const auto type = vm::DType(fold.dtype);
  return Literal(type, vm::Identity(npukit_combine(fold.mode), type));
}

// A thread has a running total for each of its rows.
int Chains(const Text& text) { return text.Width(NPUKIT_ROW); }

std::string Accumulate(const Text& text, int id, const std::string& chain, const std::string& term) {
  const vm::Instruction& fold = text.code[id];
  const std::string running = Fill("running$0[$1]", {id, chain});
  if (IsCompensated(text, fold)) {
    return Fill(kCompensatedSum, {ValueTypeName(fold.dtype), running, Fill("lost$0[$1]", {id, chain}), term});
  }
  return Fill("$0 = $1;", {running, text.Combined(fold, running, term)});
}

void DeclareTerms(Text& text, const vm::Instruction& fold) {
  text.Line("    $0 terms[STEPS * SLOTS];", {ValueTypeName(fold.dtype)});
  text.Line("    EACH(STEPS * SLOTS) terms[i] = $0 ? $1 : $2;",
            {Text::IsLive(NPUKIT_ELEMENT), text.Value(fold.args[0]), IdentityOf(fold)});
}

void Exchange(Text& text, const vm::Instruction& fold, const std::vector<Node>& exchanges) {
  const bool is_scan = fold.opcode == NPUKIT_OP_SCAN;
  const std::string update = is_scan ? Fill("before = $0;", {text.Combined(fold, "earlier", "before")}) : "";
  for (const Node& exchange : exchanges) {
    text.Line(exchange.kind == Node::Kind::kShuffle ? kShuffle : kShare,
              {exchange.low_bit, exchange.high_bit, ValueTypeName(fold.dtype), IdentityOf(fold),
               text.Combined(fold, "total", "other"), update});
  }
}

}  // namespace

void BeginFold(Text& text, int id, bool is_declared) {
  const vm::Instruction& fold = text.code[id];
  if (!is_declared) {
    text.Line("  $0 running$1[$2], lost$1[$2];", {ValueTypeName(fold.dtype), id, Chains(text)});
  }
  text.Line("  EACH($0) running$1[i] = $2, lost$1[i] = 0;", {Chains(text), id, IdentityOf(fold)});
}

void Fold(Text& text, int id) {
  const vm::Instruction& fold = text.code[id];
  text.Line("  {");
  DeclareTerms(text, fold);
  for (int half = text.variant.points() / 2; half >= Chains(text); half /= 2) {
    text.Line("    EACH($0) terms[i] = $1;", {half, text.Combined(fold, "terms[i]", Fill("terms[i + $0]", {half}))});
  }
  text.Line("    EACH($0) $1\n  }", {Chains(text), Accumulate(text, id, "i", "terms[i]")});
}

void Join(Text& text, int id, const std::vector<Node>& exchanges) {
  const vm::Instruction& fold = text.code[id];
  text.Declare(id);
  text.Line("  EACH($0) {\n    $1 total = running$2[i];", {Chains(text), ValueTypeName(fold.dtype), id});
  Exchange(text, fold, exchanges);
  text.Line("    $0 = total;\n  }", {text.Value(id)});
}

void Scan(Text& text, int id, const std::vector<Node>& exchanges) {
  const vm::Instruction& fold = text.code[id];
  const std::string type = ValueTypeName(fold.dtype);
  const int run = text.variant.slots / Chains(text);  // The neighbouring elements of one row that a step has.
  text.Declare(id);
  text.Line("  {");
  DeclareTerms(text, fold);
  text.Line("    UNROLLED for (int first = 0; first < STEPS * SLOTS; first += $0) {", {run});
  text.Line("    const int chain = first % $0;", {Chains(text)});
  text.Line("    EACH($0 - 1) terms[first + i + 1] = $1;",
            {run, text.Combined(fold, "terms[first + i]", "terms[first + i + 1]")});
  text.Line("    $0 total = terms[first + $1 - 1], before = $2;", {type, run, IdentityOf(fold)});
  Exchange(text, fold, exchanges);
  if (IsCompensated(text, fold)) {
    text.Line("    before -= lost$0[chain];", {id});
  }
  text.Line("    EACH($0) {\n      const $1 within = $2;",
            {run, type, text.Combined(fold, "before", "terms[first + i]")});
  text.Line("      $0 = $1;\n    }",
            {text.Value(id, "first + i"), text.Combined(fold, Fill("running$0[chain]", {id}), "within")});
  text.Line("    $0\n    }\n  }", {Accumulate(text, id, "chain", "total")});
}

}  // namespace npukit::codegen
