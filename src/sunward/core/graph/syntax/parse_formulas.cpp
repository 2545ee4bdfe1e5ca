#include <algorithm>

#include "sunward/core/graph/syntax/formulas.h"
#include "sunward/core/graph/syntax/phrase.h"
#include "sunward/error.h"

namespace sunward::syntax {
namespace {

using PhraseKind = Phrase::Kind;
using Hint = std::optional<DType>;

// Multiplying sums out can grow without end, and real indices are far smaller.
constexpr size_t kMaxTerms = 1024;
constexpr size_t kMaxFactors = 16;
constexpr size_t kMaxConditions = 256;

void expect_operands(const Phrase& call, size_t count) {
  if (call.parts.size() == count) return;
  throw InputError("{} takes {} operands, not {}", call.text, count, call.parts.size());
}

void expect_rank(const Phrase& element, const Source& source, size_t count) {
  if (count == source.shape.size()) return;
  throw InputError("{} takes {} indices, not {}", quote(element.text), source.shape.size(), count);
}

Range checked_range(const Index& least, const Index& most) {
  const Range range{least.constant_term(), most.constant_term()};
  if (least.is_constant() && most.is_constant() && range.min <= range.max &&
      range.min >= -kMaxElements && range.max <= kMaxElements)
    return range;
  throw InputError("a range takes two numbers within 2^44 of zero, the lower first");
}

Index multiply(const Index& a, const Index& b) {
  const auto is_long = [](const Index::Term& term) { return term.factors.size() > kMaxFactors; };
  if (a.terms().size() * b.terms().size() <= kMaxTerms) {
    Index result = a * b;
    if (result.terms().size() <= kMaxTerms && std::ranges::none_of(result.terms(), is_long)) {
      return result;
    }
  }
  throw InputError("an index is past the limit of {} terms of {} factors; simplify it", kMaxTerms,
                   kMaxFactors);
}

Index divisor(const Index& index) {
  if (index.reads_tables()) throw InputError("an index is divided by data; divide only by sizes");
  index.for_each_atom([&](const Atom& atom) {
    if (atom.kind != Atom::Kind::axis) return;
    throw InputError("an index is divided by the axis {}; divide only by sizes", quote(atom.text));
  });
  return index;
}

/// Whether only numbers decide its type, so that it can take that of its neighbour.
bool is_untyped(const Phrase& phrase) {
  switch (phrase.kind) {
    case PhraseKind::literal: return true;
    case PhraseKind::name:
    case PhraseKind::element: return false;
    case PhraseKind::call:
      if (phrase.text == "select" && phrase.parts.size() == 3) {
        return is_untyped(phrase.parts[1]) && is_untyped(phrase.parts[2]);
      }
      return parse_op(phrase.text) && std::ranges::all_of(phrase.parts, is_untyped);
    default: return !phrase.is_comparison() && std::ranges::all_of(phrase.parts, is_untyped);
  }
}

DType default_type(const std::string& literal) {
  if (literal == "true" || literal == "false") return DType::boolean;
  return literal.find_first_not_of("-0123456789") == std::string::npos ? DType::i64 : DType::f32;
}

Expr literal(const std::string& text, DType type) {
  return constant(type, parse_literal(text, type));
}

Expr compare(const std::string& sign, const Expr& a, const Expr& b) {
  if (sign == "==") return apply(Op::equal, a, b);
  if (sign == "!=") return apply(Op::bit_not, apply(Op::equal, a, b));
  const Op op = sign.ends_with('=') ? Op::less_equal : Op::less;
  return sign.starts_with('<') ? apply(op, a, b) : apply(op, b, a);
}

Op infix_op(const std::string& sign) {
  if (sign == "%") throw InputError("% is for indices; for values, write rem(a, b)");
  if (sign == "//") throw InputError("// is for indices; for values, write floor(a / b)");
  if (sign == "^") throw InputError("^ is for indices; for a power, write pow(a, b)");
  if (sign == "and" || sign == "or") return sign == "and" ? Op::bit_and : Op::bit_or;
  if (sign == "+" || sign == "-") return sign == "+" ? Op::add : Op::sub;
  return sign == "*" ? Op::mul : Op::div;
}

/// Puts an error that has no place yet at `phrase`.
template <class Resolve>
auto placed_at(const Phrase& phrase, const Resolve& resolve) {
  try {
    return resolve();
  } catch (const PlacedError& error) {
    if (error.place() != nullptr) throw;
    throw PlacedError(phrase.place, "{}", error.what());
  } catch (const InputError& error) {
    throw PlacedError(phrase.place, "{}", error.what());
  }
}

Phrase read_expanded(TokenReader& tokens, const Names& names, Binding loosest = Binding::either) {
  Phrase phrase = read_phrase(tokens, loosest);
  return names.expand ? names.expand(phrase) : phrase;
}

/// Gives phrases their meaning.
class Resolver {
 public:
  explicit Resolver(const Names& names) : names_(&names) {}

  Index index(const Phrase& phrase) const {
    return placed_at(phrase, [&] { return as_index(phrase); });
  }
  Predicate predicate(const Phrase& phrase) const {
    return placed_at(phrase, [&] { return as_predicate(phrase); });
  }
  Expr value(const Phrase& phrase, Hint hint) const {
    return placed_at(phrase, [&] { return as_value(phrase, hint); });
  }

 private:
  Index as_index(const Phrase& phrase) const {
    const std::string& word = phrase.text;
    if (phrase.kind == PhraseKind::literal)
      return parse_literal(word, DType::i64).integer * Index(1);
    if (phrase.kind == PhraseKind::name) return variable(word);
    if (phrase.is_prefix("-")) return -index(phrase.parts[0]);
    if (phrase.kind == PhraseKind::element) return lookup(phrase, std::nullopt);
    if (phrase.kind == PhraseKind::call && word == "clamp") {
      expect_operands(phrase, 3);
      return lookup(phrase.parts[0], checked_range(index(phrase.parts[1]), index(phrase.parts[2])));
    }
    if (phrase.parts.size() == 2) {
      const Index a = index(phrase.parts[0]);
      const Index b = index(phrase.parts[1]);
      if (word == "+") return a + b;
      if (word == "-") return a - b;
      if (word == "*") return multiply(a, b);
      if (word == "/" || word == "//") return a / divisor(b);
      if (word == "^" && names_->expand) return a ^ b;
      if (word == "%") return a % divisor(b);
      if (word == "min") return min(a, b);
      if (word == "max") return max(a, b);
    }
    throw InputError("an index cannot contain {}; use + - * / % min max", quote(word));
  }

  /// It takes an index for each dimension, or one row-major offset.
  Index lookup(const Phrase& element, std::optional<Range> range) const {
    const auto source =
        element.kind == PhraseKind::element ? names_->source(element.text) : std::nullopt;
    if (source && !range) range = source->range;
    if (!source || !source->table || !range) {
      throw InputError(
          "an index cannot contain {}; give an input of i32 or i64 a range, as with `in 0..7` "
          "after its shape or after a kernel's `let`, or "
          "put @ before an index that comes from data",
          quote(element.text));
    }
    Indices indices;
    for (const Phrase& part : element.parts) indices.push_back(index(part));
    if (indices.size() != 1) expect_rank(element, *source, indices.size());
    return Index::lookup(*source->table,
                         indices.size() == 1 ? indices[0] : flatten(indices, source->shape),
                         product(source->shape), *range);
  }

  Predicate as_predicate(const Phrase& phrase) const {
    if (phrase.kind == PhraseKind::literal && phrase.text == "true") return {};
    if (phrase.kind == PhraseKind::infix && phrase.text == "and") {
      return both(predicate(phrase.parts[0]), predicate(phrase.parts[1]));
    }
    if (!phrase.is_comparison() || phrase.text == "!=") {
      throw InputError("a condition cannot contain {}; join <, <=, ==, >= or > with 'and'",
                       quote(phrase.text));
    }
    const Phrase& left = phrase.parts[0];
    const bool chained = left.is_comparison() && !left.parenthesized;
    const Index margin = index(chained ? left.parts[1] : left) - index(phrase.parts[1]);
    const int strict = phrase.text.ends_with('=') ? 0 : 1;
    Predicate result = chained ? predicate(left) : Predicate();
    if (!phrase.text.starts_with('<')) result = both(result, Predicate::at_least(margin, strict));
    if (!phrase.text.starts_with('>')) result = both(result, Predicate::at_least(-margin, strict));
    return result;
  }

  Expr as_value(const Phrase& phrase, Hint hint) const {
    switch (phrase.kind) {
      case PhraseKind::literal:
        return literal(phrase.text, hint.value_or(default_type(phrase.text)));
      case PhraseKind::name: return index_value(variable(phrase.text));
      case PhraseKind::element: return element(phrase);
      case PhraseKind::call: return call(phrase, hint);
      case PhraseKind::infix: return infix(phrase, hint);
      case PhraseKind::prefix: break;
    }
    if (phrase.text == "@") throw InputError("@ may stand only before an index inside [ ]");
    return apply(phrase.text == "-" ? Op::neg : Op::bit_not, value(phrase.parts[0], hint));
  }

  static Predicate both(const Predicate& a, const Predicate& b) {
    if (a.non_negatives().size() + b.non_negatives().size() > kMaxConditions) {
      throw InputError("a condition is past the limit of {} comparisons", kMaxConditions);
    }
    return a & b;
  }

  Index variable(const std::string& name) const {
    if (auto found = names_->variable(name)) return *found;
    if (names_->source(name))
      throw InputError("{} needs indices: write {}[...]", quote(name), name);
    throw InputError("{} is not an axis or a size here; declare it first", quote(name));
  }

  std::pair<Expr, Expr> pair(const Phrase& a, const Phrase& b, Hint hint) const {
    const bool is_whole_number =
        a.kind == PhraseKind::literal && default_type(a.text) == DType::i64;
    if (is_whole_number || (is_untyped(a) && !is_untyped(b))) {
      const Expr second = value(b, hint);
      return {value(a, second.type()), second};
    }
    const Expr first = value(a, hint);
    return {first, value(b, first.type())};
  }

  Expr infix(const Phrase& phrase, Hint hint) const {
    const bool compares = phrase.is_comparison();
    if (compares && phrase.parts[0].is_comparison() && !phrase.parts[0].parenthesized) {
      throw InputError("comparisons of values cannot be chained; join them with 'and'");
    }
    const auto [a, b] = pair(phrase.parts[0], phrase.parts[1], compares ? std::nullopt : hint);
    return compares ? compare(phrase.text, a, b) : apply(infix_op(phrase.text), a, b);
  }

  Expr call(const Phrase& phrase, Hint hint) const {
    const std::vector<Phrase>& parts = phrase.parts;
    if (phrase.text == "clamp") return index_value(index(phrase));
    if (phrase.text == "select") {
      expect_operands(phrase, 3);
      const auto [yes, no] = pair(parts[1], parts[2], hint);
      return select(value(parts[0], DType::boolean), yes, no);
    }
    const std::optional<Op> op = parse_op(phrase.text);
    if (!op) return conversion(phrase);
    expect_operands(phrase, info(*op).arity);
    if (parts.size() == 1) return apply(*op, value(parts[0], hint));
    const auto [a, b] = pair(parts[0], parts[1], is_comparison(*op) ? std::nullopt : hint);
    return apply(*op, a, b);
  }

  Expr conversion(const Phrase& phrase) const {
    const std::optional<DType> type = parse_dtype(phrase.text);
    if (!type && phrase.text != "index" && phrase.text != "holds") {
      throw InputError("there is no function {}; docs/core/graph.md lists them",
                       quote(phrase.text));
    }
    expect_operands(phrase, 1);
    const Phrase& operand = phrase.parts[0];
    if (!type)
      return phrase.text == "index" ? index_value(index(operand)) : test(predicate(operand));
    if (operand.kind == PhraseKind::literal) return literal(operand.text, *type);
    return cast(value(operand, std::nullopt), *type);
  }

  Expr element(const Phrase& phrase) const {
    const std::optional<Source> source = names_->source(phrase.text);
    if (!source) throw InputError("{} is not defined; define it above", quote(phrase.text));
    Indices indices;
    std::vector<size_t> indirect_dims;
    std::vector<Expr> positions;
    Predicate guard;
    for (const Phrase& part : phrase.parts) {
      if (part.is_prefix("if")) {
        guard = predicate(part.parts[0]);
      } else if (part.is_prefix("@")) {
        indirect_dims.push_back(indices.size());
        positions.push_back(value(part.parts[0], DType::i64));
        indices.emplace_back(0);
      } else {
        indices.push_back(index(part));
      }
    }
    expect_rank(phrase, *source, indices.size());
    return indirect_load(source->id, source->type, indices, indirect_dims, positions, guard);
  }

  const Names* names_;
};

}  // namespace

Index parse_index(TokenReader& tokens, const Names& names) {
  return Resolver(names).index(read_expanded(tokens, names, Binding::exclusive));
}

Predicate parse_predicate(TokenReader& tokens, const Names& names) {
  return Resolver(names).predicate(read_expanded(tokens, names));
}

Expr parse_expr(TokenReader& tokens, const Names& names, std::optional<DType> expected) {
  return Resolver(names).value(read_expanded(tokens, names), expected);
}

Expr parse_element(TokenReader& tokens, const Names& names) {
  const TokenReader start = tokens;
  const std::string_view second = tokens.peek_second().text;
  if (second != "[" && second != "(") start.unexpected("an element such as x[i]");
  const Phrase phrase = read_expanded(tokens, names, Binding::atom);
  if (phrase.kind != PhraseKind::element) start.unexpected("an element such as x[i]");
  return Resolver(names).value(phrase, std::nullopt);
}

Range parse_range(TokenReader& tokens, const Names& names) {
  const Index least = parse_index(tokens, names);
  tokens.expect("..");
  return checked_range(least, parse_index(tokens, names));
}

Axis parse_axis(TokenReader& tokens, const Names& names) {
  std::string name = tokens.take_name("an axis such as i < 8");
  if (names.variable(name)) throw InputError("{} is already in use; rename the axis", quote(name));
  tokens.expect("<");
  return {std::move(name), parse_index(tokens, names)};
}

}  // namespace sunward::syntax
