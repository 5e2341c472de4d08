#include "core/drivers/opencl/source.h"

#include <algorithm>
#include <set>

#include "core/drivers/opencl/expressions.h"
#include "core/drivers/opencl/prelude.h"
#include "core/vm/facts.h"
#include "core/vm/lowering.h"

namespace npukit::opencl {
namespace {

using std::to_string;
using vm::Instruction;
using Ids = std::vector<int>;

// Neighbouring items take what is adjacent in memory, be that rows or elements, so that loads coalesce. Items past the
// last row stay for the barriers.
constexpr char kPlaceOfItem[] = R"cl(
  const int item = get_local_id(0), lanes = 1 << LANE_BITS, rows_here = GROUP >> LANE_BITS;
  const int lane = ROWS_ARE_ADJACENT ? item / rows_here : item & (lanes - 1);
  const int lane_step = ROWS_ARE_ADJACENT ? rows_here : 1, first_lane = item - lane * lane_step;
  long row = FIRST_ROW + get_group_id(0) * (long)rows_here + (ROWS_ARE_ADJACENT ? first_lane : item >> LANE_BITS);
  const int active = row < END_ROW;
  if (!active) row = 0, fault = 0;
  __local ulong shared[GROUP];)cl";

// $0 is the value, $1 its type, and $2 combines it with `other`. Up to 16 lanes fold the rest, and then all fold those.
constexpr char kAcrossLanes[] = R"cl(  {
    __local $1* parts = (__local $1*)shared + first_lane;
    parts[lane * lane_step] = $0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < 16) {
      for (int i = lane + 16; i < lanes; i += 16) { const $1 other = parts[i * lane_step]; $0 = $2; }
      parts[lane * lane_step] = $0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    $0 = parts[0];
    for (int i = 1; i < min(lanes, 16); ++i) { const $1 other = parts[i * lane_step]; $0 = $2; }
    barrier(CLK_LOCAL_MEM_FENCE);
  })cl";

// $0 is the element, $1 the word that holds it, $2 the dtype and $3 the stored type. $4 combines `old` and the term.
constexpr char kAtomic[] = R"cl({
      const int byte = (size_t)&$0 % sizeof($1), shift = 8 * byte;
      volatile __global $1* word = (volatile __global $1*)((__global uchar*)&$0 - byte);
      for ($1 seen = *word, wanted = ~seen; seen != wanted;) {
        wanted = seen;
        const $5 old = decode_$2(seen >> shift);
        seen = $6(word, seen, (seen & ~(($1)($3)-1 << shift)) | ($1)encode_$2($4) << shift);
      }
    })cl";

class Writer {
 public:
  Writer(const npukit_program& program, const Arguments& arguments)
      : program_(program), facts_(program), arguments_(arguments), code_(vm::Instructions(program)) {}

  std::string Write(size_t group_size) {
    WriteHead(group_size);
    const auto reduces = [](const Instruction& i) { return i.scope == NPUKIT_ELEMENT || vm::IsReduction(i.opcode); };
    const bool has_elements = !Select(reduces).empty();
    Line(has_elements ? kPlaceOfItem
                      : "  const long row = FIRST_ROW + get_global_id(0);\n  if (row >= END_ROW) return;");
    Locate(Select([](const Instruction&) { return true; }), NPUKIT_ROW);
    for (int phase = 0; phase <= facts_.last_phase; ++phase) {
      Loop(Select([&](const Instruction& i) { return i.phase == phase && i.opcode == NPUKIT_OP_REDUCE; }));
      Emit(Select([&](const Instruction& i) { return i.phase == phase && !reduces(i) && !vm::IsWrite(i.opcode); }));
    }
    // Loads see memory from before the launch, so every lane's come before any write to their place.
    const Ids effects =
        Select([](const Instruction& i) { return i.scope == NPUKIT_ELEMENT && vm::HasEffect(i.opcode); });
    const Ids writes = Select([](const Instruction& i) { return i.scope == NPUKIT_ROW && vm::IsWrite(i.opcode); });
    if (!effects.empty()) Line("  barrier(CLK_GLOBAL_MEM_FENCE);");
    Loop(effects);
    if (has_elements && !writes.empty()) Line("  barrier(CLK_GLOBAL_MEM_FENCE);\n  if (active && lane == 0)");
    Line("  {"), Emit(writes), Line("  }\n}");
    return text_;
  }

 private:
  static std::string Name(int id) { return "v" + to_string(id); }
  static std::string Word(int index) { return "WORDS[" + to_string(index) + "]"; }
  void Line(std::string_view pattern, std::initializer_list<std::string> parts = {}) {
    text_ += Fill(pattern, parts) + "\n";
  }

  template <class Test>
  Ids Select(const Test& test) const {
    Ids ids;
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (live_[id] && test(code_[id])) ids.push_back(id);
    }
    return ids;
  }

  void WriteHead(size_t group_size) {
    int index = 0;
    for (const char* name : {"ID", "FIRST_ROW", "END_ROW", "ELEMENTS", "LANE_BITS", "ROWS_ARE_ADJACENT"})
      Line("#define $0 $1", {name, Word(index++)});
    Line("#define GROUP $0\n#define WORDS $1", {to_string(group_size), arguments_.by_value ? "words.at" : "words"});
    Line("typedef struct { long at[$0]; } Words;", {to_string(arguments_.count)});
    Line("__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void run($0 words, __global Fault* fault",
         {arguments_.by_value ? "const Words" : "__global const long*"});
    for (uint32_t i = 0; i < program_.buffer_count; ++i) {
      Line("    , __global $0* b$1", {StoredTypeName(facts_.buffer_dtypes[i]), to_string(i)});
    }
    Line(") {");
    for (uint32_t i = 0; i < program_.buffer_count; ++i) {
      Line("  b$0 += $1;", {to_string(i), Word(arguments_.Buffer(i))});
    }
  }

  // Defines the value of each map that the instructions use: rowN at the row's start, or elementN.
  void Locate(const Ids& ids, npukit_scope scope) {
    std::set<int> maps;
    for (const int id : ids) {
      if (vm::UsesMap(code_[id].opcode)) maps.insert(code_[id].map);
    }
    const bool row = scope == NPUKIT_ROW;
    const std::string name = row ? "row" : "element",
                      rank = Word(row ? Arguments::kParallelRank : Arguments::kReducedRank);
    const int first = row ? 0 : arguments_.parallel;
    for (const int map : maps)
      Line("  long $0$1 = $2;", {name, to_string(map), row ? Word(arguments_.Map(map)) : "row" + to_string(map)});
    // A constant bound lets the compiler unroll, and so keep the words out of memory.
    const std::string bound = arguments_.by_value ? to_string(row ? arguments_.parallel : arguments_.reduced) : rank;
    Line("  long rest_of_$0 = $0;\n  for (int d = 0; d < $1; ++d) if (d < $2) {\n    long index = rest_of_$0;",
         {name, bound, rank});
    Line("    if (d + 1 < $1) index -= (rest_of_$0 = quotient(index, WORDS[$2 + d])) * WORDS[$2 + d];",
         {name, rank, to_string(Arguments::kSizes + first)});
    for (const int map : maps)
      Line("    $0$1 += (ulong)index * WORDS[$2 + d];",
           {name, to_string(map), to_string(arguments_.Map(map) + 1 + first)});
    Line("  }");
  }

  // One pass over the row, which computes again whatever `goals` need of each element.
  void Loop(const Ids& goals) {
    if (goals.empty()) return;
    std::set<int> needed(goals.begin(), goals.end());
    for (int id = goals.back(); id >= 0; --id) {
      for (const int arg : code_[id].args) {
        if (needed.contains(id) && arg != NPUKIT_NO_VALUE && code_[arg].scope == NPUKIT_ELEMENT) needed.insert(arg);
      }
    }
    Ids ids(needed.begin(), needed.end());
    std::ranges::stable_partition(ids, [&](int id) { return !vm::IsWrite(code_[id].opcode); });
    for (const int id : goals) {
      if (code_[id].opcode == NPUKIT_OP_REDUCE) DeclareFold(id);
    }
    Line("  {");
    for (const int id : ids) {
      if (code_[id].opcode == NPUKIT_OP_SCAN) DeclareFold(id);
    }
    Line("  for (long element = active ? lane : ELEMENTS; element < ELEMENTS; element += lanes) {");
    Locate(ids, NPUKIT_ELEMENT), Emit(ids), Line("  }\n  }");
    for (const int id : goals) {
      if (code_[id].opcode == NPUKIT_OP_REDUCE)
        Line(kAcrossLanes, {Name(id), ValueTypeName(code_[id].dtype), Combined(code_[id], Name(id), "other")});
    }
  }

  void DeclareFold(int id) {
    const auto type = vm::DType(code_[id].dtype);
    Line("  $0 $1 = $2, lost_$1 = 0;",
         {ValueTypeName(type), Name(id), Literal(type, vm::Identity(npukit_combine(code_[id].mode), type))});
  }

  static std::string Combined(const Instruction& instruction, const std::string& a, const std::string& b) {
    return Apply(vm::kCombines[instruction.mode].opcode, vm::ValueType(instruction.dtype), a, b);
  }

  void Emit(const Ids& ids) {
    for (const int id : ids) {
      const Instruction& instruction = code_[id];
      const int op = instruction.opcode;
      if (vm::IsAccess(op)) {
        EmitAccess(id);
      } else if (op == NPUKIT_OP_ASSERT) {
        Line("    if (!$0) RAISE(4, $1, 0);",
             {Name(instruction.args[0]), Literal(NPUKIT_INT64, instruction.immediate)});
      } else if (!vm::Combines(op)) {
        Line("    const $0 $1 = $2;", {ValueTypeName(instruction.dtype), Name(id), Expression(instruction)});
      } else if (instruction.mode == NPUKIT_SUM && vm::IsFloat(instruction.dtype)) {
        // Kahan's sum, since a GPU may have no doubles to add in.
        Line(
            "    { const $2 term = $1 - lost_$0, sum = $0 + term; lost_$0 = isfinite(sum) ? sum - $0 - term : 0; $0 = "
            "sum; }",
            {Name(id), Name(instruction.args[0]), ValueTypeName(instruction.dtype)});
      } else {
        Line("    $0 = $1;", {Name(id), Combined(instruction, Name(id), Name(instruction.args[0]))});
      }
    }
  }

  static std::string Position(const Instruction& instruction) {
    return (instruction.scope == NPUKIT_ROW ? "row" : "element") + to_string(instruction.map);
  }

  void EmitAccess(int id) {
    const Instruction& access = code_[id];
    const std::string dtype(vm::kDTypes[access.dtype].name), type = ValueTypeName(access.dtype),
                                                             term = Name(access.args[0]);
    std::string at = Position(access), allowed = vm::HasArg(access, 2) ? Name(access.args[2]) : "1";
    if (vm::HasArg(access, 1)) at = Fill("(long)((ulong)$0 + $1)", {at, Name(access.args[1])});
    if (vm::IsGuarded(access)) allowed += Fill(" && INSIDE($0, $1)", {at, Word(arguments_.Buffer(access.slot) + 1)});
    const std::string place = Fill("b$0[$1]", {to_string(access.slot), at});
    if (access.opcode == NPUKIT_OP_LOAD)
      return Line("    const $0 $1 = $2 ? decode_$3($4) : 0;", {type, Name(id), allowed, dtype, place});
    if (access.opcode == NPUKIT_OP_STORE) return Line("    if ($0) $1 = encode_$2($3);", {allowed, place, dtype, term});
    const bool wide = vm::SizeOf(access.dtype) == 8;
    text_ += "    if (" + allowed + ") ";
    Line(kAtomic, {place, wide ? "ulong" : "uint", dtype, StoredTypeName(access.dtype), Combined(access, "old", term),
                   type, wide ? "atom_cmpxchg" : "atomic_cmpxchg"});
  }

  std::string Expression(const Instruction& instruction) const {
    const auto dtype = vm::DType(instruction.dtype);
    const std::string a = Name(instruction.args[0]), b = Name(instruction.args[1]), c = Name(instruction.args[2]);
    const auto type_of = [&](int arg) { return vm::ValueType(code_[instruction.args[arg]].dtype); };
    switch (instruction.opcode) {
      case NPUKIT_OP_CONSTANT: return Literal(dtype, instruction.immediate);
      case NPUKIT_OP_SCALAR:
        return Fill(dtype == NPUKIT_BOOL ? "$1 != 0" : "decode_$0($1)",
                    {std::string(vm::kDTypes[dtype].name), Word(arguments_.scalars + instruction.slot)});
      case NPUKIT_OP_INDEX: return Position(instruction);
      case NPUKIT_OP_CHECK_INDEX:
        return Fill("$2 && (($0 < $1 && ($0 >= 0 || ($3 && ~$0 < $1))) || RAISE(1, $0, $1))",
                    {a, b, vm::HasArg(instruction, 2) ? c : "1", to_string(instruction.mode)});
      case NPUKIT_OP_CAST: return Cast(a, type_of(0), dtype);
      case NPUKIT_OP_BITCAST: return Fill("as_$0($1)", {ValueTypeName(dtype), a});
      case NPUKIT_OP_PHILOX: return Fill("philox($0, $1, $2)", {a, b, c});
      default: return Apply(vm::Opcode(instruction.opcode), type_of(0), a, b, c);
    }
  }

  const npukit_program& program_;
  const vm::ProgramFacts facts_;
  const Arguments& arguments_;
  const std::span<const Instruction> code_;
  const std::vector<bool> live_ = vm::FindLive(code_);
  std::string text_ = kPrelude;
};

static_assert(NPUKIT_FAULT_INDEX == 1 && NPUKIT_FAULT_BOUNDS == 2 && NPUKIT_FAULT_DIVISION == 3 &&
                  NPUKIT_FAULT_ASSERTION == 4,
              "The text of kernels has these as numbers");

}  // namespace

std::string WriteSource(const npukit_program& program, const Arguments& arguments, size_t group_size) {
  return Writer(program, arguments).Write(group_size);
}

}  // namespace npukit::opencl
