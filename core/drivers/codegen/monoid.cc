#include "core/drivers/codegen/monoid.h"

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

}  // namespace

std::string Monoid::Of(const std::string& a, const std::string& b) const {
  return Apply(*text_.target.dialect, vm::kCombines[combine_].opcode, dtype_, a, b);
}

void Monoid::DeclareTerms(const std::string& name, const std::string& term) const {
  text_.Line("    $0 $1[STEPS * SLOTS];", {type, name});
  text_.Line("    EACH(STEPS * SLOTS) $0[i] = $1 ? $2 : $3;", {name, Text::IsLive(NPUKIT_ELEMENT), term, identity});
}

void Monoid::DeclareTotals(const std::string& name, const std::string& term) const {
  DeclareTerms(name, term);
  for (int half = text_.variant.points() / 2; half >= text_.Width(NPUKIT_ROW); half /= 2) {
    text_.Line("    EACH($0) $1[i] = $2;", {half, name, Of(name + "[i]", Fill("$0[i + $1]", {name, half}))});
  }
}

void Monoid::Exchange(const std::vector<Node>& exchanges, const std::string& update) const {
  for (const Node& exchange : exchanges) {
    text_.Line(exchange.kind == Node::Kind::kShuffle ? kShuffle : kShare,
               {exchange.low_bit, exchange.high_bit, type, identity, Of("total", "other"), update});
  }
}

void Monoid::Join(const std::string& result, const std::string& own, const std::vector<Node>& exchanges) const {
  text_.Line("    {\n    $0 total = $1;", {type, own});
  Exchange(exchanges, "");
  text_.Line("    $0 = total;\n    }", {result});
}

void Monoid::ScanLanes(const std::string& own, const std::vector<Node>& exchanges) const {
  text_.Line("    $0 total = $1, before = $2;", {type, own, identity});
  Exchange(exchanges, Fill("before = $0;", {Of("earlier", "before")}));
}

}  // namespace npukit::codegen
