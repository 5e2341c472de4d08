#include "core/drivers/codegen/source.h"

#include <map>

#include "core/drivers/codegen/accesses.h"
#include "core/drivers/codegen/folds.h"
#include "core/drivers/codegen/prelude.h"

namespace npukit::codegen {
namespace {

static_assert(NPUKIT_FAULT_INDEX == 1 && NPUKIT_FAULT_BOUNDS == 2 && NPUKIT_FAULT_DIVISION == 3 &&
                  NPUKIT_FAULT_ASSERTION == 4,
              "The text of kernels has these as numbers");

// In the order of WordLayout's.
constexpr std::string_view kWordMacros[] = {
    "ID $0",
    "FIRST_GROUP $0",
    "ROWS $0",
    "ELEMENTS $0",
    "PART_SIZE $0",
    "PART_STRIDE $0",
    "LANE_SHIFT ((int)$0)",
    "LANE_BITS ((int)$0)",
    "PARALLEL_RANK $0",
    "REDUCED_RANK $0",
};
static_assert(std::size(kWordMacros) == WordLayout::kFixedCount);

constexpr size_t kLongestLabel = 48;

std::string KernelName(std::string_view label) {
  std::string name = "npukit_";
  for (const char c : label.substr(0, kLongestLabel)) {
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')) {
      name += c;
    } else if (name.back() != '_') {
      name += '_';
    }
  }
  return name;
}

class Writer {
 public:
  Writer(const Routine& routine, const Variant& variant, const Target& target) : text_(routine, variant, target) {}

  std::string WriteKernel(const std::string& name) {
    WriteHead(name);
    LocateRows(text_);
    if (text_.variant.holds_row) {
      text_.Line("  const Index start = 0;");
    }
    WriteNodes(BuildLoops(text_.routine, text_.variant, text_.target));
    if (text_.routine.facts.may_fault) {
      text_.Line("  report(fault, found, ID);");
    }
    text_.Line("}");
    return std::move(text_.source);
  }

 private:
  void WriteHead(const std::string& name) {
    const Variant& variant = text_.variant;
    const Dialect& dialect = *text_.target.dialect;
    text_.source = std::string(dialect.prelude) + std::string(kPrelude);
    text_.Line("#define GROUP $0\n#define STEPS $1\n#define SLOTS $2",
               {text_.target.group_size, variant.steps, variant.slots});
    text_.Line("#define ROWS_OF_THREAD $0\n#define ELEMENTS_OF_STEP (SLOTS / ROWS_OF_THREAD)",
               {text_.Width(NPUKIT_ROW)});
    text_.Line("typedef u$0 Index;\ntypedef $0 Offset;", {variant.is_narrow ? "int" : "long"});
    text_.Line("#define QUOTIENT quotient$0", {variant.is_narrow ? 32 : 64});
    text_.Line("#define WORDS $0", {variant.has_table ? "words" : "words.at"});
    for (int word = 0; word < WordLayout::kFixedCount; ++word) {
      text_.Line("#define $0", {Fill(kWordMacros[word], {Text::Word(word)})});
    }
    text_.Line("typedef struct { long at[$0]; } Words;", {text_.words.count()});
    text_.Line("$0 void $1($2 words, GLOBAL Fault* fault", {text_.routine.is_long ? "LONG_KERNEL" : "KERNEL", name,
                                                            variant.has_table ? "GLOBAL const long*" : "const Words"});
    for (int buffer = 0; buffer < text_.words.buffer_count; ++buffer) {
      text_.Line("    , GLOBAL $0* b$1", {StoredTypeName(text_.routine.facts.buffer_dtypes[buffer]), buffer});
    }
    text_.Line(") {");
    for (int buffer = 0; !dialect.passes_addresses && buffer < text_.words.buffer_count; ++buffer) {
      text_.Line("  b$0 += $1;", {buffer, Text::Word(text_.words.BufferOffset(buffer))});
    }
    if (variant.has_elements()) {
      text_.Line("  SHARED ulong shared[GROUP];");
    }
    text_.Line("  Fault found = {0, 0, 0, 0, 0};");
    text_.Line("  const int thread = THREAD;\n  const Index group = (Index)FIRST_GROUP + GROUP_ID;");
  }

  void WriteNodes(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      WriteNode(node);
    }
  }

  void WriteBlock(std::string_view head, const Node& node) {
    text_.Line("  $0 {", {head});
    WriteNodes(node.body);
    text_.Line("  }");
  }

  void WriteNode(const Node& node) {
    using enum Node::Kind;
    switch (node.kind) {
      case kLocate: return LocateElements(text_, node.ids);
      case kCompute: return Compute(node.ids);
      case kWrite: return WriteAll(node.ids);
      case kBegin: return folds_.try_emplace(node.ids[0], FoldFor(text_, node)).first->second->Begin();
      case kAdd: return folds_.at(node.ids[0])->Add(node.body);
      case kJoin: return folds_.at(node.ids[0])->Join(node.body);
      case kShuffle:
      case kShare: return;  // Only a join or a scan holds them.
      case kBarrier: return text_.Line("  WHERE_NEEDED(LANE_BITS > 0) { GLOBAL_BARRIER; }");
      // Every thread of a group makes as many turns, since the loop may hold barriers.
      case kLoop: return WriteBlock("for (Index start = 0; start < (Index)PART_SIZE; start += STEPS * lanes)", node);
      case kFirstLane: return WriteBlock("if (lane == 0)", node);
    }
  }

  void WriteAll(const std::vector<int>& ids) {
    for (const int id : ids) {
      Write(text_, text_.code[id]);
    }
  }

  void Compute(const std::vector<int>& ids) {
    std::string statements;
    for (const int id : ids) {
      const vm::Instruction& instruction = text_.code[id];
      if (instruction.opcode == NPUKIT_OP_ASSERT) {
        statements += Fill("    if (!$0) RAISE(4, $1, 0);\n",
                           {text_.Value(instruction.args[0]), Literal(NPUKIT_INT64, instruction.immediate)});
        continue;
      }
      text_.Declare(id);
      if (LoadsPacks(text_, instruction)) {
        LoadPacks(text_, id);
      } else {
        statements += Fill("    $0 = $1;\n", {text_.Value(id), Expression(instruction)});
      }
    }
    const int scope = text_.code[ids[0]].scope;
    text_.Line("  EACH($0) {\n    const int live = $1;\n$2  }", {text_.Width(scope), Text::IsLive(scope), statements});
  }

  std::string Expression(const vm::Instruction& instruction) const {
    const auto dtype = vm::DType(instruction.dtype);
    const std::string a = text_.Value(instruction.args[0]);
    const std::string b = text_.Value(instruction.args[1]);
    const std::string c = text_.Value(instruction.args[2]);
    const auto type_of_a = [&] { return vm::ValueType(text_.code[instruction.args[0]].dtype); };
    switch (instruction.opcode) {
      case NPUKIT_OP_CONSTANT: return Literal(dtype, instruction.immediate);
      case NPUKIT_OP_SCALAR: {
        const std::string word = Text::Word(text_.words.Scalar(instruction.slot));
        return dtype == NPUKIT_BOOL ? word + " != 0" : Decode(dtype, word);
      }
      case NPUKIT_OP_INDEX: return Position(text_, instruction);
      case NPUKIT_OP_LOAD: return Loaded(text_, instruction);
      case NPUKIT_OP_CHECK_INDEX:
        return Fill("$2 && (($0 < $1 && ($0 >= 0 || ($3 && ~$0 < $1))) || RAISE(1, $0, $1))",
                    {a, b, c.empty() ? "1" : c, instruction.mode});
      case NPUKIT_OP_CAST: return Cast(a, type_of_a(), dtype);
      case NPUKIT_OP_BITCAST: return Decode(dtype, Encode(type_of_a(), a));
      case NPUKIT_OP_PHILOX: return Fill("philox($0, $1, $2)", {a, b, c});
      default: return Apply(*text_.target.dialect, vm::Opcode(instruction.opcode), type_of_a(), a, b, c);
    }
  }

  Text text_;
  std::map<int, std::unique_ptr<Fold>> folds_;
};

}  // namespace

Source WriteSource(const Routine& routine, const Variant& variant, const Target& target, std::string_view label) {
  const std::string name = KernelName(label);
  return {name, Writer(routine, variant, target).WriteKernel(name)};
}

}  // namespace npukit::codegen
