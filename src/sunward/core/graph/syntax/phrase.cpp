#include "sunward/core/graph/syntax/phrase.h"

#include <algorithm>
#include <optional>

#include "sunward/core/graph/expr.h"
#include "sunward/error.h"

namespace sunward::syntax {
namespace {

using PhraseKind = Phrase::Kind;

/// An operation's indices and guard take many words, hence the factor.
constexpr int64_t kMaxParts = 50 * kMaxExprSize;

std::optional<Binding> infix_binding(std::string_view word) {
  if (word == "or") return Binding::either;
  if (word == "and") return Binding::both;
  if (word == "+" || word == "-") return Binding::sum;
  if (word == "^") return Binding::exclusive;
  if (word == "*" || word == "/" || word == "//" || word == "%") return Binding::product;
  const bool compares =
      word == "<" || word == "<=" || word == ">" || word == ">=" || word == "==" || word == "!=";
  return compares ? std::optional(Binding::comparison) : std::nullopt;
}

bool is_literal(const Token& token) {
  return token.kind == Token::Kind::number || token.text == "inf" || token.text == "nan" ||
         token.text == "true" || token.text == "false";
}

void check_nesting(int depth) {
  if (depth <= kMaxNesting) return;
  throw InputError("a formula is nested more than {} deep; split it in several", kMaxNesting);
}

class PhraseReader {
 public:
  explicit PhraseReader(TokenReader& tokens) : tokens_(&tokens) {}

  Phrase read(Binding loosest) {
    check_nesting(++nesting_);
    if (++parts_ > kMaxParts) {
      throw InputError("a formula has more than {} parts; split it in several", kMaxParts);
    }
    Phrase left = read_operand();
    for (auto binding = next_binding(); binding && *binding >= loosest; binding = next_binding()) {
      Phrase joined = take(PhraseKind::infix);
      add_part(joined, std::move(left));
      add_part(joined, read(static_cast<Binding>(static_cast<int>(*binding) + 1)));
      left = std::move(joined);
    }
    --nesting_;
    return left;
  }

 private:
  std::optional<Binding> next_binding() const { return infix_binding(tokens_->peek().text); }

  Phrase take(PhraseKind kind) {
    const std::string text(tokens_->take().text);
    return {.kind = kind, .text = text, .place = tokens_->place()};
  }

  Phrase read_prefix(Binding binding) {
    Phrase phrase = take(PhraseKind::prefix);
    add_part(phrase, read(binding));
    return phrase;
  }

  Phrase read_operand() {
    const Token token = tokens_->peek();
    if (token.kind == Token::Kind::name && tokens_->peek_second().text == "[")
      return read_element();
    if (is_literal(token)) return take(PhraseKind::literal);
    if (token.text == "not") return read_prefix(Binding::negation);
    if (token.text == "@") return read_prefix(Binding::either);
    if (token.text == "-") return read_negative();
    if (tokens_->accept("(")) {
      Phrase inner = read(Binding::either);
      tokens_->expect(")");
      inner.parenthesized = true;
      return inner;
    }
    if (token.kind != Token::Kind::name) tokens_->unexpected("a value");
    Phrase phrase = take(PhraseKind::name);
    if (tokens_->at("(")) {
      phrase.kind = PhraseKind::call;
      tokens_->take_list("(", ")", [&] { add_part(phrase, read(Binding::either)); });
    }
    return phrase;
  }

  Phrase read_negative() {
    Phrase phrase = read_prefix(Binding::sign);
    const Phrase& operand = phrase.parts[0];
    if (operand.kind != PhraseKind::literal || operand.text.starts_with('-')) return phrase;
    return {.kind = PhraseKind::literal, .text = "-" + operand.text, .place = phrase.place};
  }

  Phrase read_element() {
    Phrase phrase = take(PhraseKind::element);
    tokens_->take_list("[", "]", [&] {
      if (!tokens_->at("if")) add_part(phrase, read(Binding::either));
      if (!tokens_->at("if")) return;
      add_part(phrase, read_prefix(Binding::either));
      if (!tokens_->at("]")) tokens_->unexpected("']' after the guard");
    });
    return phrase;
  }

  TokenReader* tokens_;
  int nesting_ = 0;
  int64_t parts_ = 0;
};

}  // namespace

void add_part(Phrase& whole, Phrase part) {
  whole.depth = std::max(whole.depth, part.depth + 1);
  check_nesting(whole.depth);
  whole.parts.push_back(std::move(part));
}

bool Phrase::is_comparison() const {
  return kind == PhraseKind::infix && infix_binding(text) == Binding::comparison;
}

Phrase read_phrase(TokenReader& tokens, Binding loosest) {
  return PhraseReader(tokens).read(loosest);
}

}  // namespace sunward::syntax
