#include "sunward/compiler/prove/narrow.h"

#include <algorithm>

#include "sunward/compiler/prove/digits.h"

namespace sunward::prove {
namespace {

constexpr int kMostRounds = 6;

bool is_fixed_axis(const Atom& atom) {
  return atom.kind == Atom::Kind::axis && atom.left.is_constant();
}

/// Facts have no common divisor, so a bound on one axis has the coefficient 1 or -1.
Substitution tighter_axes(const Facts& facts) {
  std::map<std::string, Range> ranges;
  for (const Index& margin : facts.margins()) {
    if (margin.terms().size() != 1) continue;
    const auto& [coefficient, factors] = margin.terms()[0];
    if (factors.size() != 1 || !is_fixed_axis(*factors[0]) || std::abs(coefficient) != 1) continue;
    Range& range = ranges.try_emplace(factors[0]->text, factors[0]->range).first->second;
    if (coefficient > 0) range.min = std::max(range.min, -margin.constant_term());
    if (coefficient < 0) range.max = std::min(range.max, margin.constant_term());
  }
  Substitution values;
  for (const auto& [name, range] : ranges) {
    if (range.min <= range.max)
      values[name] = range.min + Index::axis(name + "_", range.max - range.min + 1);
  }
  return values;
}

/// `limits` gets what keeps the digits within the old extents.
Substitution split_axes(const Narrowed& claim, Facts& limits) {
  Indices uses = claim.facts.margins();
  claim.formula.for_each_margin([&](const Index& margin) { uses.push_back(margin); });
  std::map<std::string, Size> divided;
  for (const Index& use : uses) {
    use.for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::quotient && atom.kind != Atom::Kind::remainder) return;
      atom.left.for_each_atom([&](const Atom& inner) {
        if (is_fixed_axis(inner)) divided.emplace(inner.text, inner.left);
      });
    });
  }
  Substitution values;
  for (const auto& [name, extent] : divided) {
    const Digits digits = split_into_digits({name, extent}, uses);
    if (digits.axes.size() == 1) continue;
    values[name] = digits.value;
    limits.add(extent - 1 - digits.value);
  }
  return values;
}

}  // namespace

Narrowed narrow(Facts facts, Formula formula) {
  Narrowed claim{std::move(facts), std::move(formula)};
  for (int round = 0; round < kMostRounds && !claim.facts.is_plainly_false(); ++round) {
    Facts limits;
    Substitution values = tighter_axes(claim.facts);
    if (values.empty()) values = split_axes(claim, limits);
    if (values.empty()) break;
    claim.facts = claim.facts.substitute(values) + limits;
    claim.formula = claim.formula.substitute(values);
    for (auto& [name, value] : claim.old_variables) value = value.substitute(values);
    claim.old_variables.merge(values);
  }
  return claim;
}

}  // namespace sunward::prove
