#include "sunward/compiler/prove/digits.h"

#include <algorithm>
#include <set>

namespace sunward::prove {
namespace {

bool divides_by_constant(const Atom& atom) {
  return (atom.kind == Atom::Kind::quotient || atom.kind == Atom::Kind::remainder) &&
         atom.right.is_constant();
}

/// The radix below which the atom tells the variable's values apart, if it has one.
std::optional<int64_t> radix_in(const Atom& atom, const Axis& variable) {
  if (!divides_by_constant(atom)) return std::nullopt;
  const int64_t stride = atom.left.stride_of(variable.name).value_or(0);
  if (stride <= 0 || atom.right.value() % stride != 0) return std::nullopt;
  const Range rest = atom.left.substitute({{variable.name, 0}}).range();
  if (rest.min < 0 || rest.max >= stride) return std::nullopt;
  return atom.right.value() / stride;
}

std::optional<int64_t> best_radix(const Axis& variable, const Indices& uses, bool is_highest) {
  const int64_t extent = largest(variable.extent);
  std::set<std::pair<bool, int64_t>> radices;  // Those that divide the extent come first.
  for (const Index& use : uses) {
    use.for_each_atom([&](const Atom& atom) {
      const int64_t radix = radix_in(atom, variable).value_or(1);
      if (radix > 1 && radix < extent && (is_highest || extent % radix == 0))
        radices.emplace(extent % radix != 0, radix);
    });
  }
  return radices.empty() ? std::nullopt : std::optional(radices.begin()->second);
}

/// Only the highest digit may overshoot: below it, one value would have two spellings.
Digits digits_of(const Axis& whole, const Indices& uses, bool is_highest) {
  const std::optional<int64_t> radix = best_radix(whole, uses, is_highest);
  if (!radix) return {{whole}, whole.index()};
  const Axis high{whole.name + "h", ceil_quotient(whole.extent, *radix)};
  const Axis low{whole.name + "l", *radix};
  const Indices split = substitute(uses, {{whole.name, (high.index() * *radix) + low.index()}});
  Digits digits = digits_of(high, split, is_highest);
  const Digits lower = digits_of(low, split, false);
  digits.axes.insert(digits.axes.end(), lower.axes.begin(), lower.axes.end());
  digits.value = (digits.value * *radix) + lower.value;
  return digits;
}

/// The k for which `formula` has k times the first term of `part`, or 0.
int64_t multiple_in(const Index& formula, const Index& part) {
  if (part.is_constant()) return 0;
  const Index::Term& first = part.terms()[0];
  for (const Index::Term& term : formula.terms()) {
    if (same_factors(term, first) && term.coefficient % first.coefficient == 0)
      return term.coefficient / first.coefficient;
  }
  return 0;
}

}  // namespace

Digits split_into_digits(const Axis& whole, const Indices& uses) {
  return digits_of(whole, uses, true);
}

Indices exact_cuts(const Axis& whole, const Indices& uses) {
  const Digits digits = digits_of(whole, uses, false);
  Indices cuts;
  for (const Index::Term& term : digits.value.terms())
    cuts.push_back(whole.index() / term.coefficient);
  return cuts;
}

Index as_digits(const Index& formula, const std::function<bool(const Index&)>& is_unknown) {
  std::map<std::string, std::pair<Index, std::set<int64_t>>> divisors;  // By what is divided.
  for (const Index::Term& term : formula.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || !divides_by_constant(atom) || !is_unknown(atom.left)) continue;
    auto& [divided, by] = divisors[atom.left.text()];
    divided = atom.left;
    by.insert(atom.right.value());
  }
  Index result = formula;
  for (const auto& [text, entry] : divisors) {
    const auto& [divided, by] = entry;
    for (const int64_t divisor : by) {
      const Index remainder = divided % divisor;
      const Index expanded = divided - (divided / divisor * divisor);
      result = result + (multiple_in(result, remainder) * (expanded - remainder));
    }
    Index above = divided;
    int64_t unit = 1;
    for (const int64_t divisor : by) {
      if (divisor % unit != 0) break;
      const Index next = divided / divisor;
      const Index split = (next * (divisor / unit)) + (above % (divisor / unit));
      result = result + (multiple_in(result, above) * (split - above));
      above = next;
      unit = divisor;
    }
  }
  return result;
}

Indices as_digits(const Indices& formulas) {
  Indices all;
  for (const Index& formula : formulas)
    all.push_back(as_digits(formula, [](const Index&) { return true; }));
  return all;
}

}  // namespace sunward::prove
