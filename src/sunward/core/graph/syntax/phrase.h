#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sunward/core/graph/syntax/tokens.h"

namespace sunward::syntax {

/// Brackets, calls and chains of operators may nest this deep.
constexpr int kMaxNesting = 1000;

/// How tightly operators bind, loosest first, as in Python.
enum class Binding : uint8_t {
  either,
  both,
  negation,
  comparison,
  exclusive,
  sum,
  product,
  sign,
  atom
};

/// A formula as it was written. Indices, conditions and values share this one grammar.
struct Phrase {
  enum class Kind : uint8_t {
    literal,  ///< With its sign.
    name,
    call,     ///< `text(parts)`
    element,  ///< `text[parts]`; with `if`, the last part is a prefix "if"
    prefix,   ///< `text parts[0]`
    infix,    ///< `parts[0] text parts[1]`
  };

  Kind kind = Kind::literal;
  std::string text;
  std::vector<Phrase> parts;
  bool parenthesized = false;
  int depth = 1;
  const char* place = nullptr;  ///< Of `text`, in the file.

  bool is_prefix(std::string_view word) const { return kind == Kind::prefix && text == word; }
  bool is_comparison() const;
};

void add_part(Phrase& whole, Phrase part);

/// Reads up to the first operator that binds less tightly than `loosest`.
Phrase read_phrase(TokenReader& tokens, Binding loosest = Binding::either);

}  // namespace sunward::syntax
