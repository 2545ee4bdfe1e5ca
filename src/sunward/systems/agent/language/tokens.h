#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sunward/systems/agent/language/text.h"
#include "sunward/systems/agent/language/value.h"

namespace sunward::agent {

struct Token {
  enum class Sort : uint8_t { word, literal, formatted, mark, newline, indent, dedent, end };
  Sort sort = Sort::end;
  std::string text;  ///< Of a word or a mark, or what lies between an f-string's quotes.
  Value value;       ///< Of a literal.
  int line = 0;
  Span span;
};

/// Splits a plan as Python does. It may be indented as a whole. Throws PlanFault.
std::vector<Token> tokens_of(std::string_view source);

/// The text that the inside of a string literal stands for.
std::string unescaped(std::string_view inside);

}  // namespace sunward::agent
