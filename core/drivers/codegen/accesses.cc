#include "core/drivers/codegen/accesses.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace npukit::codegen {
namespace {

using Maps = std::set<int>;

// Neighbouring threads take what is adjacent in memory, be that rows or elements, so that loads coalesce.
constexpr std::string_view kPlaceOfLane =
    R"c(  const int lanes = 1 << LANE_BITS, lane = thread >> LANE_SHIFT & (lanes - 1);
  const Index first_row = group * (GROUP >> LANE_BITS) + (LANE_SHIFT ? thread & ((1 << LANE_SHIFT) - 1) : thread >> LANE_BITS);)c";

// $0 is the element, $1 the word that holds it, $2 the stored type and $3 the value type. $4 decodes the element, $5
// encodes the result, and $6 swaps.
constexpr std::string_view kSwapLoop = R"c({
      const int byte = (ulong)&$0 % sizeof($1), shift = 8 * byte;
      volatile GLOBAL $1* word = (volatile GLOBAL $1*)((GLOBAL uchar*)&$0 - byte);
      for ($1 seen = *word, wanted = ~seen; seen != wanted;) {
        wanted = seen;
        const $3 old = $4;
        seen = $6(word, seen, (seen & ~(($1)($2)-1 << shift)) | ($1)$5 << shift);
      }
    })c";

bool Has(uint64_t maps, int map) { return (maps >> map & 1) != 0; }

// Adds point `rest` of the rows or the elements to the maps, and leaves its outermost index in `rest`.
void Unravel(Text& text, const Maps& maps, npukit_scope scope) {
  const bool is_row = scope == NPUKIT_ROW;
  const int first = is_row ? 0 : text.variant.parallel_rank;
  const int rank = is_row ? text.variant.parallel_rank : text.variant.reduced_rank;
  const auto advance = [&](int d, const char* index) {
    for (const int map : maps) {
      text.Line("      $0$1[i] += $2 * (Index)$3;",
                {Text::PlaceName(scope), map, index, Text::Word(text.words.Stride(map, first + d))});
    }
  };
  for (int d = 0; d + 1 < rank; ++d) {
    text.Line("    if ((int)$0 > $1) {", {is_row ? "PARALLEL_RANK" : "REDUCED_RANK", d + 1});
    text.Line("      const Index outer = QUOTIENT(rest, $0, $1), index = rest - outer * (Index)$0;",
              {Text::Word(text.words.Size(first + d)), Text::Word(text.words.Reciprocal(first + d))});
    advance(d, "index");
    text.Line("      rest = outer;\n    }");
  }
  advance(rank - 1, "rest");
}

void DeclarePlaces(Text& text, const Maps& maps, npukit_scope scope) {
  text.Line("  int has_$0[$1];", {Text::PlaceName(scope), text.Steps(scope)});
  for (const int map : maps) {
    text.Line("  Index $0$1[$2];", {Text::PlaceName(scope), map, text.Steps(scope)});
  }
}

bool IsPacked(const Text& text, const vm::Instruction& access) {
  return !vm::IsGuarded(access) && text.Width(access.scope) > 1 && Has(text.variant.packed_maps, access.map);
}

std::string PlaceOfStep(const vm::Instruction& instruction, const std::string& step) {
  return Fill("$0$1[$2]", {Text::PlaceName(instruction.scope), instruction.map, step});
}

void DeclarePacks(Text& text, const vm::Instruction& access, int length, int count) {
  const int alignment = std::min(kPackBytes, length * vm::SizeOf(access.dtype));
  text.Line("    typedef struct ALIGNED($0) { $1 at[$2]; } Pack;\n    Pack packs[$3];",
            {alignment, StoredTypeName(access.dtype), length, count});
}

struct Element {
  std::string is_allowed;
  std::string place;
};

Element ElementOf(const Text& text, const vm::Instruction& access) {
  std::string at = Position(text, access);
  if (vm::HasArg(access, 1)) {
    at = Fill("(long)((ulong)$0 + $1)", {at, text.Value(access.args[1])});
  }
  std::string is_allowed = vm::HasArg(access, 2) ? text.Value(access.args[2]) : "1";
  if (vm::IsGuarded(access)) {
    is_allowed += Fill(" && INSIDE($0, $1)", {at, Text::Word(text.words.BufferLength(access.slot))});
  }
  return {is_allowed, Fill("b$0[$1]", {access.slot, at})};
}

std::string Atomic(const Text& text, const vm::Instruction& atomic, const std::string& place) {
  const std::string term = text.Value(atomic.args[0]);
  for (const NativeAtomic& native : text.target.dialect->atomics) {
    if (native.dtype == atomic.dtype && native.combine == atomic.mode) {
      return Fill(native.pattern, {"&" + place, term}) + ";";
    }
  }
  const bool is_wide = vm::SizeOf(atomic.dtype) == 8;
  return Fill(kSwapLoop,
              {place, is_wide ? "ulong" : "uint", StoredTypeName(atomic.dtype), ValueTypeName(atomic.dtype),
               Decode(atomic.dtype, "seen >> shift"), Encode(atomic.dtype, text.Combined(atomic, "old", term)),
               is_wide ? "atom_cmpxchg" : "atomic_cmpxchg"});
}

}  // namespace

void LocateRows(Text& text) {
  const Variant& variant = text.variant;
  Maps maps;
  for (int map = 0; map < text.words.map_count; ++map) {
    maps.insert(map);
  }
  const bool is_pointwise = variant.shape == Shape::kPointwise;
  if (variant.has_elements()) {
    text.Line(kPlaceOfLane);
    text.Line("  Index first_element;");
  } else {
    text.Line("  const Index first_row = group * (GROUP * $0) + thread;", {is_pointwise ? variant.steps : 1});
    text.Line("  if (first_row >= (Index)ROWS) return;");
  }
  DeclarePlaces(text, maps, NPUKIT_ROW);
  text.Line("  EACH($0) {", {text.Steps(NPUKIT_ROW)});
  text.Line("    const Index row = first_row + i * $0;", {is_pointwise ? "GROUP" : "0"});
  text.Line("    has_row[i] = row < (Index)ROWS;\n    Index rest = has_row[i] ? row : 0;");
  const bool has_step_strides = variant.shape == Shape::kTransposing;
  for (const int map : maps) {
    text.Line(has_step_strides ? "    row$0[i] = (Index)$1 + i * (Index)$2;" : "    row$0[i] = (Index)$1;",
              {map, Text::Word(text.words.Offset(map)), Text::Word(text.words.StepStride(map))});
  }
  Unravel(text, maps, NPUKIT_ROW);
  if (!variant.has_elements()) {
    text.Line("  }");
    return;
  }
  text.Line("    first_element = rest * (Index)PART_STRIDE;\n  }");
  text.Line("  const Index left = has_row[0] ? (Index)ELEMENTS - first_element : 0;");
  text.Line("  const Index element_count = left < (Index)PART_SIZE ? left : (Index)PART_SIZE;");
}

void LocateElements(Text& text, const std::vector<int>& ids) {
  Maps maps;
  for (const int id : ids) {
    if (vm::UsesMap(text.code[id].opcode)) {
      maps.insert(text.code[id].map);
    }
  }
  DeclarePlaces(text, maps, NPUKIT_ELEMENT);
  text.Line("  EACH(STEPS) {\n    const Index element = start + i * lanes + lane;");
  text.Line("    has_element[i] = element < element_count;");
  text.Line("    Index rest = first_element + (has_element[i] ? element : 0);");
  for (const int map : maps) {
    text.Line("    element$0[i] = row$0[0];", {map});
  }
  Unravel(text, maps, NPUKIT_ELEMENT);
  text.Line("  }");
}

std::string Position(const Text& text, const vm::Instruction& instruction) {
  const int map = instruction.map;
  const std::string step = PlaceOfStep(instruction, "i / SLOTS");
  if (text.variant.slots == 1 || text.Width(instruction.scope) == 1 || Has(text.variant.repeated_maps, map)) {
    return Fill("(long)(Offset)$0", {step});
  }
  if (Has(text.variant.packed_maps, map)) {
    // The compiler sees from the mask that the slots differ in the low bits alone, and that four share one PHILOX.
    return Fill("(((long)(Offset)$0 & -(long)SLOTS) | i % SLOTS)", {step});
  }
  return Fill("(long)(Offset)($0 + i % SLOTS * (Index)$1)", {step, Text::Word(text.words.SlotStride(map))});
}

bool LoadsPacks(const Text& text, const vm::Instruction& instruction) {
  const bool crosses = !vm::IsGuarded(instruction) && Has(text.variant.crossing_maps, instruction.map);
  return instruction.opcode == NPUKIT_OP_LOAD && (crosses || IsPacked(text, instruction));
}

void LoadPacks(Text& text, int id) {
  const vm::Instruction& load = text.code[id];
  const bool crosses = !IsPacked(text, load);
  const int count = crosses ? text.variant.slots : text.Steps(load.scope);
  const std::string place =
      crosses ? Fill("$0 + i * (Index)$1", {PlaceOfStep(load, "0"), Text::Word(text.words.SlotStride(load.map))})
              : PlaceOfStep(load, "i");
  text.Line("  {");
  DeclarePacks(text, load, crosses ? text.variant.steps : text.variant.slots, count);
  text.Line("    EACH($0) packs[i] = *(const GLOBAL Pack*)(b$1 + (Offset)($2));", {count, load.slot, place});
  const char* stored = crosses ? "packs[i % SLOTS].at[i / SLOTS]" : "packs[i / SLOTS].at[i % SLOTS]";
  text.Line("    EACH($0) $1 = $2;\n  }", {text.Width(load.scope), text.Value(id), Decode(load.dtype, stored)});
}

std::string Loaded(const Text& text, const vm::Instruction& load) {
  const Element element = ElementOf(text, load);
  return Fill("$0 ? $1 : 0", {element.is_allowed, Decode(load.dtype, element.place)});
}

void Write(Text& text, const vm::Instruction& write) {
  const bool is_store = write.opcode == NPUKIT_OP_STORE;
  const std::string stored = Encode(write.dtype, text.Value(write.args[0]));
  if (is_store && IsPacked(text, write)) {
    text.Line("  {");
    DeclarePacks(text, write, text.variant.slots, text.Steps(write.scope));
    text.Line("    EACH($0) packs[i / SLOTS].at[i % SLOTS] = $1;", {text.Width(write.scope), stored});
    text.Line("    EACH($0) if (has_$1[i]) *(GLOBAL Pack*)(b$2 + (Offset)$3) = packs[i];\n  }",
              {text.Steps(write.scope), Text::PlaceName(write.scope), write.slot, PlaceOfStep(write, "i")});
    return;
  }
  const Element element = ElementOf(text, write);
  text.Line("  EACH($0) {\n    const int live = $1;", {text.Width(write.scope), Text::IsLive(write.scope)});
  text.Line("    if (live && $0) $1\n  }", {element.is_allowed, is_store ? Fill("$0 = $1;", {element.place, stored})
                                                                         : Atomic(text, write, element.place)});
}

}  // namespace npukit::codegen
