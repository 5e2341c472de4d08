#include "core/drivers/cuda/tests/doubles/nvrtc/translation.h"

#include <stdexcept>
#include <string_view>
#include <vector>

asm(R"(
  .pushsection .rodata
npukit_prelude:
  .incbin "core/drivers/cuda/tests/doubles/machine.h"
  .incbin "core/drivers/cuda/tests/doubles/nvrtc/prelude.cuh"
  .byte 0
  .popsection
)");
extern "C" __attribute__((visibility("hidden"))) const char npukit_prelude[];

namespace npukit::cuda::doubles {
namespace {

// A word, a literal or one other character, with the blanks and comments after it.
struct Token {
  std::string text;
  std::string tail;
};
using Tokens = std::vector<Token>;

bool IsInWord(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) || letter == '_'; }

size_t EndOfText(std::string_view source, size_t start) {
  const char first = source[start];
  size_t end = start + 1;
  if (IsInWord(first)) {
    const bool is_number = std::isdigit(first);
    while (end < source.size() && (IsInWord(source[end]) || (is_number && source[end] == '\''))) {
      ++end;
    }
  } else if (first == '"' || first == '\'') {
    while (end < source.size() && source[end] != first) {
      end += source[end] == '\\' ? 2 : 1;
    }
    ++end;
  }
  return std::min(end, source.size());
}

size_t EndOfTail(std::string_view source, size_t start) {
  size_t end = start;
  while (end < source.size()) {
    const std::string_view rest = source.substr(end);
    if (rest.starts_with("//") || rest.starts_with("#")) {
      end += std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      end += std::min(rest.find("*/", 2), rest.size()) + 2;
    } else if (std::isspace(static_cast<unsigned char>(rest[0]))) {
      ++end;
    } else {
      break;
    }
  }
  return std::min(end, source.size());
}

Tokens Split(const std::string& source) {
  size_t start = EndOfTail(source, 0);
  Tokens tokens = {{"", source.substr(0, start)}};
  while (start < source.size()) {
    const size_t middle = EndOfText(source, start);
    const size_t end = EndOfTail(source, middle);
    tokens.push_back({source.substr(start, middle - start), source.substr(middle, end - middle)});
    start = end;
  }
  return tokens;
}

size_t Closing(const Tokens& tokens, size_t opening, std::string_view closer) {
  int depth = 0;
  for (size_t place = opening;; ++place) {
    depth += tokens.at(place).text == tokens[opening].text;
    depth -= tokens[place].text == closer;
    if (depth == 0) {
      return place;
    }
  }
}

std::string Join(const Tokens& tokens, size_t first, size_t end) {
  std::string text;
  for (size_t place = first; place < end; ++place) {
    text += tokens[place].text + tokens[place].tail;
  }
  return text;
}

// Adds a KernelInfo after the function whose `__global__` is at `keyword`.
void DescribeKernel(Tokens& tokens, size_t keyword) {
  std::string bounds;
  size_t place = keyword;
  while (tokens.at(place + 1).text != "(" || tokens[place].text == "__launch_bounds__") {
    if (tokens[place].text == "__launch_bounds__") {
      const size_t end = Closing(tokens, place + 1, ")");
      bounds = Join(tokens, place + 2, end);
      place = end;
    }
    ++place;
  }
  const size_t body = Closing(tokens, place + 1, ")") + 1;
  if (tokens.at(body).text != "{") {
    return;
  }
  const std::string name = tokens[place].text;
  tokens[Closing(tokens, body, "}")].text += " NPUKIT_EXPORT const npukit_double::KernelInfo npukit_kernel_" + name +
                                             " = npukit_double::Describe<decltype(" + name + "), " + name + ">(" +
                                             bounds + ");";
}

// Turns `extern __shared__ TYPE name[]` into a pointer.
void PointAtDynamicShared(Tokens& tokens, size_t first) {
  size_t type = first + 2;
  if (tokens.at(type).text == "__align__") {
    type = Closing(tokens, type + 1, ")") + 1;
  }
  size_t name = type;
  while (tokens.at(name + 1).text != "[") {
    ++name;
  }
  const std::string pointer = Join(tokens, type, name) + "*";
  const std::string declaration =
      pointer + " const " + tokens[name].text + " = (" + pointer + ")npukit_double::dynamic_shared";
  for (size_t place = first; place <= name + 2; ++place) {
    tokens.at(place).text.clear();
  }
  tokens[first].text = declaration;
}

}  // namespace

std::string Translate(const std::string& source) {
  Tokens tokens = Split(source);
  std::string defines;
  try {
    for (size_t place = 1; place + 1 < tokens.size(); ++place) {
      const std::string& text = tokens[place].text;
      if (text == "extern" && tokens[place + 1].text == "__shared__") {
        PointAtDynamicShared(tokens, place);
        defines = "#define NPUKIT_HAS_DYNAMIC_SHARED\n";
      } else if (text == "static" && tokens[place + 1].text == "__shared__") {
        tokens[place].text.clear();
      } else if (text == "__global__") {
        DescribeKernel(tokens, place);
      }
    }
  } catch (const std::out_of_range&) {
    // The compiler will say what is wrong.
  }
  return defines + npukit_prelude + "#line 1 \"npukit.cu\"\n" + Join(tokens, 0, tokens.size());
}

}  // namespace npukit::cuda::doubles
