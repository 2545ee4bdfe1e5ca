#include "sunward/core/graph/index.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using Term = Index::Term;
using AtomKind = Atom::Kind;

/// Formulas past this many characters come only from absurd chains of views.
constexpr size_t kLongestAtom = 20000;
constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

int64_t exact(bool overflowed, const int64_t& result) {
  if (overflowed || result < -kUnbounded) throw InputError("a size or an index overflows 64 bits");
  return result;
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  return exact(__builtin_add_overflow(a, b, &sum), sum);
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  return exact(__builtin_mul_overflow(a, b, &result), result);
}

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kUnbounded, kUnbounded));
}

Range times(Range a, Range b) {
  const auto corner = [](int64_t x, int64_t y) { return saturate(static_cast<__int128>(x) * y); };
  const auto [low, high] = std::minmax(
      {corner(a.min, b.min), corner(a.min, b.max), corner(a.max, b.min), corner(a.max, b.max)});
  return {low, high};
}

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      [](const auto& x, const auto& y) { return x->text <=> y->text; });
}

/// The atom of a term that has exactly one, of this kind.
const Atom* sole_atom(const Term& term, AtomKind kind) {
  return term.factors.size() == 1 && term.factors[0]->kind == kind ? term.factors[0].get()
                                                                   : nullptr;
}

const Atom* sole_atom(const Index& index, AtomKind kind) {
  const bool bare = index.terms().size() == 1 && index.terms()[0].coefficient == 1;
  return bare ? sole_atom(index.terms()[0], kind) : nullptr;
}

bool atom_uses(const Atom& atom, const std::string& variable) {
  if (atom.is_variable()) return atom.text == variable;
  return atom.left.uses(variable) || atom.right.uses(variable);
}

bool has_axis(const Atom& atom) {
  if (atom.is_variable()) return atom.kind == AtomKind::axis;
  bool found = false;
  for (const Index* operand : {&atom.left, &atom.right}) {
    operand->for_each_atom([&](const Atom& inner) { found |= inner.kind == AtomKind::axis; });
  }
  return found;
}

std::string operand_text(const Index& index) {
  const bool variable =
      index.constant_term() == 0 && (sole_atom(index, AtomKind::axis) != nullptr ||
                                     sole_atom(index, AtomKind::symbol) != nullptr);
  return variable || index.is_constant() ? index.text() : "(" + index.text() + ")";
}

/// Without its sign. `negated` says that a unary minus precedes it.
std::string term_text(const Term& term, bool negated) {
  const int64_t magnitude = std::abs(term.coefficient);
  const bool alone = magnitude == 1 && term.factors.size() == 1 && !negated;
  std::string text = magnitude == 1 ? "" : std::to_string(magnitude);
  for (const auto& atom : term.factors) {
    const bool infix = atom->kind == AtomKind::quotient || atom->kind == AtomKind::remainder;
    if (!text.empty()) text += " * ";
    text += infix && !alone ? "(" + atom->text + ")" : atom->text;
  }
  return text;
}

int count_divisions(const Index& index) {
  int count = 0;
  index.for_each_atom([&](const Atom& atom) { count += atom.is_variable() ? 0 : 1; });
  return count;
}

}  // namespace

/// The rules that keep an Index canonical.
struct IndexAlgebra {
  static Index from_terms(int64_t constant, std::vector<Term> terms) {
    std::ranges::sort(terms, [](auto& a, auto& b) { return std::is_lt(compare_factors(a, b)); });
    Index result(constant);
    for (Term& term : terms) {
      if (term.factors.empty()) {
        result.constant_ = checked_add(result.constant_, term.coefficient);
      } else if (!result.terms_.empty() &&
                 std::is_eq(compare_factors(result.terms_.back(), term))) {
        int64_t& coefficient = result.terms_.back().coefficient;
        coefficient = checked_add(coefficient, term.coefficient);
      } else {
        result.terms_.push_back(std::move(term));
      }
    }
    std::erase_if(result.terms_, [](const Term& term) { return term.coefficient == 0; });
    return result;
  }

  static Index from_atom(Atom atom) {
    if (atom.range.min == atom.range.max) return atom.range.min;
    if (atom.text.size() > kLongestAtom) {
      throw InputError("an index formula is past the limit of {} characters", kLongestAtom);
    }
    atom.reads_tables =
        atom.kind == AtomKind::lookup ||
        (!atom.is_variable() && (atom.left.reads_tables() || atom.right.reads_tables()));
    return from_terms(0, {{1, {std::make_shared<const Atom>(std::move(atom))}}});
  }

  static std::vector<Term> all_terms(const Index& index) {
    std::vector<Term> terms = index.terms_;
    if (index.constant_ != 0) terms.push_back({index.constant_, {}});
    return terms;
  }

  static std::optional<Term> divide_exactly(Term term, const Term& divisor) {
    if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
    term.coefficient /= divisor.coefficient;
    for (const auto& factor : divisor.factors) {
      const auto found =
          std::ranges::find_if(term.factors, [&](auto& own) { return own->text == factor->text; });
      if (found == term.factors.end()) return std::nullopt;
      term.factors.erase(found);
    }
    return term;
  }

  /// index = whole * divisor + rest
  struct Split {
    Index whole;
    Index rest;
  };

  /// Moves into `whole` what the divisor plainly divides.
  static Split split(const Index& index, const Index& divisor) {
    const std::vector<Term> divisor_terms = all_terms(divisor);
    if (divisor_terms.size() != 1) return split_by_sum(index, divisor);
    std::vector<Term> whole;
    std::vector<Term> rest;
    for (const Term& term : index.terms_) {
      const auto quotient = divide_exactly(term, divisor_terms[0]);
      (quotient ? whole : rest).push_back(quotient.value_or(term));
    }
    const int64_t carry = divisor.is_constant() ? floor_div(index.constant_, divisor.constant_) : 0;
    return {from_terms(carry, std::move(whole)),
            from_terms(index.constant_ - (carry * divisor.constant_), std::move(rest))};
  }

  /// Long division, for a divisor such as `seq + 1`.
  static Split split_by_sum(const Index& index, const Index& divisor) {
    // Dividing by any term but that of the highest degree would raise the degree of the rest.
    const Term* leading = &divisor.terms_.back();
    for (const Term& term : divisor.terms_) {
      if (term.factors.size() > leading->factors.size()) leading = &term;
    }
    std::vector<Term> whole;
    for (const Term& term : index.terms_) {
      if (auto quotient = divide_exactly(term, *leading)) whole.push_back(*quotient);
    }
    const Index quotient = from_terms(0, std::move(whole));
    return {quotient, index - (quotient * divisor)};
  }

  /// The quotient, if it is the same for every value.
  static std::optional<int64_t> fixed_quotient(const Index& index, const Index& divisor) {
    if (!divisor.is_constant()) {
      const bool small = index.never_negative() && (divisor - 1 - index).never_negative();
      return small ? std::optional<int64_t>(0) : std::nullopt;
    }
    const Range range = index.range();
    const int64_t low = floor_div(range.min, divisor.constant_);
    return low == floor_div(range.max, divisor.constant_) ? std::optional(low) : std::nullopt;
  }

  /// index = factor * high + low, where the factor divides the divisor and 0 <= low < factor.
  struct Digits {
    Index factor;
    Index high;
    Index low;
  };

  static std::optional<Digits> find_digits(const Index& index, const Index& divisor) {
    if (!divisor.is_constant()) return find_sized_digits(index, divisor);
    for (const Term& term : index.terms_) {
      const int64_t factor = std::gcd(term.coefficient, divisor.constant_);
      if (factor == 1) continue;
      const auto [high, low] = split(index, factor);
      if (const auto carry = fixed_quotient(low, factor)) {
        return Digits{factor, high + *carry, low - (*carry * factor)};
      }
    }
    return std::nullopt;
  }

  /// The same where the factor is a formula of sizes: that of some term, shared with the divisor.
  static std::optional<Digits> find_sized_digits(const Index& index, const Index& divisor) {
    for (Term factor : index.terms_) {
      std::erase_if(factor.factors, [](auto& atom) { return has_axis(*atom); });
      const Index size = from_terms(0, {factor});
      if (size == 1 || size == divisor || size.range().min < 1 || !divides(size, divisor)) continue;
      const auto [high, low] = split(index, size);
      if (fixed_quotient(low, size) == 0) return Digits{size, high, low};
    }
    return std::nullopt;
  }

  static bool divides(const Index& divisor, const Index& multiple) {
    return split(multiple, divisor).rest == 0;
  }

  static Index quotient_of_rest(const Index& rest, const Index& divisor) {
    if (const auto fixed = fixed_quotient(rest, divisor)) return *fixed;
    if (const auto digits = find_digits(rest, divisor)) {
      return digits->high / (divisor / digits->factor);
    }
    for (const Term& term : rest.terms_) {  // (x / a + y) / b = (x + a * y) / (a * b)
      const Atom* inner = term.coefficient == 1 ? sole_atom(term, AtomKind::quotient) : nullptr;
      if (inner == nullptr) continue;
      const Index others = rest - from_terms(0, {term});
      return (inner->left + (others * inner->right)) / (inner->right * divisor);
    }
    const Atom* inner = rest.constant_ == 0 ? sole_atom(rest, AtomKind::remainder) : nullptr;
    if (inner != nullptr && divides(divisor, inner->right)) {
      return inner->left / divisor % (inner->right / divisor);
    }
    const Range top = rest.range();
    const Range bottom{std::max<int64_t>(divisor.range().min, 1), divisor.range().max};
    const Range range{floor_div(top.min, top.min < 0 ? bottom.min : bottom.max),
                      floor_div(top.max, top.max < 0 ? bottom.max : bottom.min)};
    return from_atom({AtomKind::quotient, operand_text(rest) + " / " + operand_text(divisor), rest,
                      divisor, range});
  }

  static Index remainder_of_rest(const Index& rest, const Index& divisor) {
    if (const auto fixed = fixed_quotient(rest, divisor)) return rest - (*fixed * divisor);
    if (const auto digits = find_digits(rest, divisor)) {
      return (digits->factor * (digits->high % (divisor / digits->factor))) + digits->low;
    }
    for (const Term& term : rest.terms_) {  // (x % (a * b) + y) % b = (x + y) % b
      const Atom* inner = sole_atom(term, AtomKind::remainder);
      if (inner == nullptr || !divides(divisor, inner->right * term.coefficient)) continue;
      return (rest - from_terms(0, {term}) + (inner->left * term.coefficient)) % divisor;
    }
    return from_atom({AtomKind::remainder, operand_text(rest) + " % " + operand_text(divisor), rest,
                      divisor, Range{0, divisor.range().max - 1}});
  }

  /// Replaces each outermost atom for which `change` has a value.
  template <class Change>
  static Index map_atoms(const Index& index, const Change& change) {
    std::vector<Term> terms;
    for (const Term& term : index.terms_) {
      Index changed = term.coefficient;
      for (const auto& atom : term.factors) {
        const std::optional<Index> value = change(*atom);
        changed = changed * (value ? *value : from_terms(0, {{1, {atom}}}));
      }
      std::ranges::move(all_terms(changed), std::back_inserter(terms));
    }
    return from_terms(index.constant_, std::move(terms));
  }

  /// A formula of size symbols that is at least (or at most) `index`, where one is plain to see.
  static Index bound(const Index& index, bool upper) {
    Index result = index.constant_;
    for (const Term& term : index.terms_) {
      const Index whole = from_terms(0, {term});
      const bool signs_known =
          std::ranges::all_of(term.factors, [](auto& atom) { return atom->range.min >= 0; });
      const bool largest = upper == (term.coefficient > 0);
      const auto extreme = [&](const Atom& atom) { return bound(atom, largest); };
      result = result + (signs_known ? map_atoms(whole, extreme) : whole);
    }
    return result;
  }

  static std::optional<Index> bound(const Atom& atom, bool upper) {
    if (!has_axis(atom)) return std::nullopt;
    switch (atom.kind) {
      case AtomKind::symbol: return std::nullopt;
      case AtomKind::axis: return upper ? atom.left - 1 : 0;
      case AtomKind::remainder: return upper ? atom.right - 1 : 0;
      case AtomKind::exclusive_or:
      case AtomKind::lookup:
      case AtomKind::minimum: return upper ? atom.range.max : atom.range.min;
      case AtomKind::quotient: break;
    }
    const Index top = bound(atom.left, upper);
    return upper && divides(atom.right, top + 1) ? ((top + 1) / atom.right) - 1 : top / atom.right;
  }
};

Index Index::symbol(const std::string& name, Range range) {
  return IndexAlgebra::from_atom({AtomKind::symbol, name, 0, 0, range});
}

Index Index::axis(const std::string& name, const Index& extent) {
  const Range range{0, std::max<int64_t>(extent.range().max, 1) - 1};
  return IndexAlgebra::from_atom({AtomKind::axis, name, extent, 0, range});
}

int64_t looked_up(const Dims& values, int64_t offset, Range range) {
  const int64_t value = values[std::clamp<int64_t>(offset, 0, std::ssize(values) - 1)];
  return std::clamp(value, range.min, range.max);
}

Index Index::lookup(IndexTable table, const Index& offset, const Index& size, Range range) {
  if (table.values && (offset.is_constant() || table.values->size() == 1))
    return looked_up(*table.values, offset.constant_term(), range);
  std::string text =
      fmt::format("clamp({}[{}], {}, {})", table.name, offset.text(), range.min, range.max);
  return IndexAlgebra::from_atom(
      {AtomKind::lookup, std::move(text), offset, size, range, std::move(table)});
}

Index Atom::on(const Index& new_left, const Index& new_right) const {
  switch (kind) {
    case AtomKind::minimum: return min(new_left, new_right);
    case AtomKind::exclusive_or: return new_left ^ new_right;
    case AtomKind::lookup: return Index::lookup(table, new_left, new_right, range);
    case AtomKind::quotient: return new_left / new_right;
    case AtomKind::remainder: return new_left % new_right;
    default: throw Error("the variable {} has no operands", text);
  }
}

// The key is no identifier, and the value only carries the table.
Substitution::value_type replacing_table(const std::string& name, IndexTable other) {
  return {name + "[]",
          IndexAlgebra::from_atom({AtomKind::lookup, "", 0, 0, {0, 1}, std::move(other)})};
}

Substitution::value_type filling_table(const std::string& name, int64_t value) {
  return replacing_table(name, {name, std::make_shared<const Dims>(1, value)});
}

Index Index::of(Term term) { return IndexAlgebra::from_terms(0, {std::move(term)}); }

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, [](const auto& x, const auto& y) {
    return x == y || x->text == y->text;
  });
}

Index operator+(const Index& a, const Index& b) {
  std::vector<Term> terms = a.terms_;
  terms.insert(terms.end(), b.terms_.begin(), b.terms_.end());
  return IndexAlgebra::from_terms(checked_add(a.constant_, b.constant_), std::move(terms));
}

Index operator-(const Index& a) { return a * -1; }
Index operator-(const Index& a, const Index& b) { return a + -b; }

Index operator*(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  std::vector<Term> terms;
  const std::vector<Term> right = IndexAlgebra::all_terms(b);
  for (const Term& x : IndexAlgebra::all_terms(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](auto& p, auto& q) { return p->text < q->text; });
    }
  }
  return IndexAlgebra::from_terms(0, std::move(terms));
}

Index operator/(const Index& a, const Index& divisor) {
  if (divisor.range().max <= 0) throw InputError("an index is divided by {}", divisor.text());
  const auto [whole, rest] = IndexAlgebra::split(a, divisor);
  return whole + IndexAlgebra::quotient_of_rest(rest, divisor);
}

Index operator%(const Index& a, const Index& divisor) {
  if (divisor.range().max <= 0) throw InputError("an index is divided by {}", divisor.text());
  return IndexAlgebra::remainder_of_rest(IndexAlgebra::split(a, divisor).rest, divisor);
}

Index min(const Index& a, const Index& b) {
  const Range x = a.range();
  const Range y = b.range();
  if (x.max <= y.min) return a;
  if (y.max <= x.min || (a - b).never_negative()) return b;
  if ((b - a).never_negative()) return a;
  if (a.text() < b.text()) return min(b, a);
  return IndexAlgebra::from_atom({AtomKind::minimum, "min(" + a.text() + ", " + b.text() + ")", a,
                                  b, Range{std::min(x.min, y.min), std::min(x.max, y.max)}});
}

Index operator^(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_ ^ b.constant_;
  if (a == b) return 0;
  for (const auto& [own, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (*other == 0) return *own;
    const Atom* inner = own->constant_ == 0 ? sole_atom(*own, AtomKind::exclusive_or) : nullptr;
    if (inner != nullptr && inner->left == *other) return inner->right;
    if (inner != nullptr && inner->right == *other) return inner->left;
  }
  if (b.text() < a.text()) return b ^ a;
  const Range x = a.range();
  const Range y = b.range();
  const int bits = std::bit_width(static_cast<uint64_t>(std::max({x.max, y.max, ~x.min, ~y.min})));
  const auto most = static_cast<int64_t>((uint64_t{1} << bits) - 1);
  return IndexAlgebra::from_atom({AtomKind::exclusive_or,
                                  "(" + operand_text(a) + " ^ " + operand_text(b) + ")", a, b,
                                  Range{std::min(x.min, y.min) < 0 ? -most - 1 : 0, most}});
}

Index max(const Index& a, const Index& b) { return -min(-a, -b); }

bool operator==(const Index& a, const Index& b) {
  return a.constant_ == b.constant_ &&
         std::ranges::equal(a.terms_, b.terms_, [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && std::is_eq(compare_factors(x, y));
         });
}

int64_t Index::value() const {
  if (is_constant()) return constant_;
  throw InputError("the size {} must be a single number here; fix it with --dim NAME=VALUE",
                   text());
}

Range Index::range() const {
  __int128 low = constant_;
  __int128 high = constant_;
  for (const Term& term : terms_) {
    Range range{term.coefficient, term.coefficient};
    for (const auto& atom : term.factors) range = times(range, atom->range);
    low += range.min;
    high += range.max;
  }
  return {saturate(low), saturate(high)};
}

Index Index::lowest() const {
  return depends_on_sizes() ? IndexAlgebra::bound(*this, /*upper=*/false) : range().min;
}

Index Index::highest() const {
  return depends_on_sizes() ? IndexAlgebra::bound(*this, /*upper=*/true) : range().max;
}

bool Index::reads_tables() const {
  return std::ranges::any_of(terms_, [](const Term& term) {
    return std::ranges::any_of(term.factors, &Atom::reads_tables);
  });
}

bool Index::depends_on_sizes() const {
  bool found = reads_tables();
  for_each_atom([&](const Atom& atom) {
    found |=
        atom.kind == AtomKind::symbol || (atom.kind == AtomKind::axis && !atom.left.is_constant());
  });
  return found;
}

namespace {

/// Whether it has no axis, and few enough atoms to try both sides of each minimum.
bool is_short_size(const Index& index) {
  constexpr int kMostAtoms = 12;
  int atoms = 0;
  bool has_axis = false;
  index.for_each_atom([&](const Atom& atom) {
    ++atoms;
    has_axis |= atom.kind == Atom::Kind::axis;
  });
  return !has_axis && atoms <= kMostAtoms;
}

}  // namespace

bool Index::never_negative() const {
  const Range values = range();
  if (values.min >= 0 || values.max < 0) return values.min >= 0;
  // A minimum that is subtracted is no more than a size in it, as in n - min(n, lookup).
  const auto is_capped = [&](const Term& term) {
    if (term.coefficient >= 0 || term.factors.size() != 1) return false;
    const Atom& atom = *term.factors[0];
    if (atom.kind != Atom::Kind::minimum || !(atom.reads_tables || is_short_size(*this)))
      return false;
    return std::ranges::any_of(std::array{&atom.left, &atom.right}, [&](const Index* cap) {
      return !cap->is_constant() && !cap->reads_tables() &&
             (*this - Index::of(term) + (term.coefficient * *cap)).never_negative();
    });
  };
  return lowest().range().min >= 0 || std::ranges::any_of(terms_, is_capped);
}

bool Index::uses(const std::string& variable) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    return std::ranges::any_of(term.factors,
                               [&](auto& atom) { return atom_uses(*atom, variable); });
  });
}

std::optional<int64_t> Index::stride_of(const std::string& variable) const {
  int64_t stride = 0;
  for (const Term& term : terms_) {
    for (const auto& atom : term.factors) {
      if (!atom_uses(*atom, variable)) continue;
      if (!atom->is_variable() || term.factors.size() > 1) return std::nullopt;
      stride = term.coefficient;
    }
  }
  return stride;
}

std::optional<Index> Index::step_of(const std::string& variable) const {
  std::vector<Term> step;
  for (Term term : terms_) {
    const size_t power =
        std::erase_if(term.factors, [&](auto& atom) { return atom->text == variable; });
    for (const auto& atom : term.factors) {
      if (power > 0 ? has_axis(*atom) : atom_uses(*atom, variable)) return std::nullopt;
    }
    if (power > 1) return std::nullopt;
    if (power == 1) step.push_back(std::move(term));
  }
  return IndexAlgebra::from_terms(0, std::move(step));
}

bool Index::is_polynomial() const {
  bool plain = true;
  for_each_atom([&](const Atom& atom) { plain &= atom.is_variable() || !has_axis(atom); });
  return plain;
}

void Index::for_each_atom(const std::function<void(const Atom&)>& visit) const {
  for (const Term& term : terms_) {
    for (const auto& atom : term.factors) {
      if (!atom->is_variable()) {
        atom->left.for_each_atom(visit);
        atom->right.for_each_atom(visit);
      }
      visit(*atom);
    }
  }
}

Index Index::substitute(const Substitution& values) const {
  if (is_constant()) return *this;
  const auto change = [&](const Atom& atom) -> std::optional<Index> {
    if (atom.is_variable()) {
      if (const auto found = values.find(atom.text); found != values.end()) return found->second;
      if (atom.left.is_constant()) return std::nullopt;
      return axis(atom.text, atom.left.substitute(values));
    }
    const Index left = atom.left.substitute(values);
    const Index right = atom.right.substitute(values);
    if (atom.kind == AtomKind::lookup) {
      const auto other = values.find(atom.table.name + "[]");
      return lookup(other == values.end() ? atom.table : other->second.terms_[0].factors[0]->table,
                    left, right, atom.range);
    }
    // These sizes empty the dimension whose extent is the divisor, so no element uses the result.
    const bool divides = atom.kind == AtomKind::quotient || atom.kind == AtomKind::remainder;
    return divides && right == 0 && !atom.right.is_constant() ? 0 : atom.on(left, right);
  };
  return IndexAlgebra::map_atoms(*this, change).recombined();
}

Index Index::replace_lookups(const std::function<std::optional<Index>(const Atom&)>& change) const {
  if (!reads_tables()) return *this;
  return IndexAlgebra::map_atoms(*this, [&](const Atom& atom) -> std::optional<Index> {
    if (!atom.reads_tables) return std::nullopt;
    if (auto changed = atom.kind == AtomKind::lookup ? change(atom) : std::nullopt) return changed;
    return atom.on(atom.left.replace_lookups(change), atom.right.replace_lookups(change));
  });
}

Index Index::recombined() const {
  const int divisions = count_divisions(*this);
  if (divisions < 2) return *this;
  // Writing x % d as x - x / d * d lets the parts of one x cancel. Try each, then all together.
  std::vector<const Atom*> choices;
  for (const Term& term : terms_) {
    for (const auto& atom : term.factors) {
      if (atom->kind == AtomKind::remainder) choices.push_back(atom.get());
    }
  }
  if (choices.size() > 1) choices.push_back(nullptr);
  for (const Atom* chosen : choices) {
    const Index expanded =
        IndexAlgebra::map_atoms(*this, [&](const Atom& atom) -> std::optional<Index> {
          if (atom.kind != AtomKind::remainder || (chosen != nullptr && &atom != chosen)) return {};
          return atom.left - (atom.left / atom.right * atom.right);
        });
    if (count_divisions(expanded) < divisions) return expanded.recombined();
  }
  return *this;
}

std::string Index::text() const {
  if (is_constant()) return std::to_string(constant_);
  std::string text;
  for (const Term& term : terms_) {
    const bool negative = term.coefficient < 0;
    const bool first = text.empty();
    if (negative) text += first ? "-" : " - ";
    if (!negative && !first) text += " + ";
    text += term_text(term, negative && first);
  }
  if (constant_ != 0) text += (constant_ < 0 ? " - " : " + ") + std::to_string(std::abs(constant_));
  return text;
}

}  // namespace sunward
