#include "core/vm/parser.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <stdexcept>

namespace npukit::vm {
namespace {

class Line {
 public:
  explicit Line(std::string_view text) : text_(text), rest_(text) {}

  bool empty() const { return rest_.find_first_not_of(kGaps) == rest_.npos; }

  // `position` is the line's own, which its arguments come before.
  Instruction Read(int position) {
    Instruction instruction = {0, 0, 0, 0, 0, 0, 0, {NPUKIT_NO_VALUE, NPUKIT_NO_VALUE, NPUKIT_NO_VALUE}, {.i = 0}};
    const auto value = [&] {
      const int id = Numbered('%');
      if (id >= position) Fail("%" + std::to_string(id) + " is not an earlier value");
      return id;
    };
    instruction.scope = Find(std::array<std::string_view, 3>{"uniform", "row", "element"}, Word(), std::identity());
    if (Peek().starts_with('%') && (Numbered('%') != position || Word() != "=")) Fail("it is out of order");
    std::string_view name = Word();
    const int op = instruction.opcode = Find(kOpcodes, Part(name), &OpcodeInfo::name);
    if (Combines(op)) instruction.mode = Find(kCombines, Part(name), &CombineInfo::name);
    if (op == NPUKIT_OP_CHECK_INDEX && name.starts_with("signed.")) instruction.mode = 1, Part(name);
    const auto dtype = DType(instruction.dtype = Find(kDTypes, name, &DTypeInfo::name));

    if (op == NPUKIT_OP_CONSTANT) instruction.immediate = Literal(dtype);
    if (op == NPUKIT_OP_SCALAR || IsAccess(op)) instruction.slot = Numbered(IsAccess(op) ? 'b' : 's');
    if (UsesMap(op)) instruction.map = Numbered('m');
    if (IsAccess(op) && Skip("+")) instruction.args[1] = value();
    for (int i = 0; i < kOpcodes[op].arity; ++i) instruction.args[i] = value();
    if (op == NPUKIT_OP_ASSERT) instruction.immediate = Literal(NPUKIT_INT64);
    if (Skip("if")) instruction.args[2] = value();
    if (!empty()) Fail("it goes on too long");
    return instruction;
  }

 private:
  static constexpr std::string_view kGaps = " ,[]";

  [[noreturn]] void Fail(const std::string& why) const {
    throw std::invalid_argument("Cannot read the instruction \"" + std::string(text_) + "\": " + why);
  }

  std::string_view Word() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kGaps), rest_.size()));
    const std::string_view word = rest_.substr(0, rest_.find_first_of(kGaps));
    rest_.remove_prefix(word.size());
    return word;
  }
  std::string_view Peek() const { return Line(*this).Word(); }
  bool Skip(std::string_view word) { return Peek() == word && !Word().empty(); }

  // Takes what comes before the first dot off `name`.
  static std::string_view Part(std::string_view& name) {
    const std::string_view part = name.substr(0, name.find('.'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    return part;
  }

  template <class Table, class Name>
  int Find(const Table& table, std::string_view word, Name name) const {
    const auto found = std::ranges::find(table, word, name);
    if (found == std::end(table)) Fail("\"" + std::string(word) + "\" is unknown");
    return found - std::begin(table);
  }

  template <class T>
  T Number(std::string_view word) const {
    T number{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (error != std::errc() || end != word.data() + word.size()) Fail("\"" + std::string(word) + "\" is no number");
    return number;
  }

  int Numbered(char prefix) {
    const std::string_view word = Word();
    if (!word.starts_with(prefix)) Fail(std::string("expected ") + prefix + " and a number");
    return Number<uint16_t>(word.substr(1));
  }

  Scalar Literal(DType type) {
    const std::string_view word = Word();
    if (IsFloat(type)) return FloatScalar(type, Number<double>(word));
    return {.i = word == "true" ? 1 : word == "false" ? 0 : Number<int64_t>(word)};
  }

  std::string_view text_, rest_;
};

}  // namespace

void Parse(std::string_view text, Builder& out) {
  for (const auto part : std::views::split(text, '\n')) {
    if (Line line({part.begin(), part.end()}); !line.empty()) out.Append(line.Read(out.program().instruction_count));
  }
}

}  // namespace npukit::vm
