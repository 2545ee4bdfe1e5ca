#include "sunward/compiler/prove/formula.h"

#include <algorithm>
#include <numeric>

namespace sunward::prove {
namespace {

/// 1 if the two have the same terms, -1 if they have opposite ones, and else 0.
int parallel(const Index& a, const Index& b) {
  const auto& left = a.terms();
  const auto& right = b.terms();
  if (left.size() != right.size() || left.empty()) return 0;
  const int sign = left[0].coefficient == right[0].coefficient ? 1 : -1;
  const bool same = std::ranges::equal(left, right, [&](const auto& x, const auto& y) {
    return x.coefficient == sign * y.coefficient && same_factors(x, y);
  });
  return same ? sign : 0;
}

Formula join(Formula::Kind kind, Formula a, Formula b) {
  const auto decides = [&](const Formula& own) {
    return own.kind != kind && own.kind != Formula::Kind::margin && own.parts.empty();
  };
  if (decides(a)) return a;
  if (decides(b)) return b;
  if (b.kind == kind && b.parts.empty()) return a;
  if (a.kind == kind && a.parts.empty()) return b;
  if (a.kind != kind) a = {kind, 0, {std::move(a)}};
  a.parts.push_back(std::move(b));
  return a;
}

}  // namespace

void Facts::add(const Index& margin) {
  const Range range = margin.range();
  if (range.min >= 0 || is_plainly_false()) return;
  if (range.max < 0) {
    margins_ = {-1};
    return;
  }
  int64_t divisor = 0;
  for (const Index::Term& term : margin.terms()) divisor = std::gcd(divisor, term.coefficient);
  if (divisor > 1) return add(margin / divisor);
  for (const Index::Term& term : margin.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || atom.is_variable()) continue;
    if (atom.kind == Atom::Kind::minimum && term.coefficient > 0) {
      const Index rest = margin - Index::of(term);
      add(rest + (term.coefficient * atom.left));
      return add(rest + (term.coefficient * atom.right));
    }
    if (atom.kind != Atom::Kind::quotient || std::abs(term.coefficient) != 1) continue;
    const Index rest = margin - Index::of(term);
    if (!atom.right.is_constant() || !rest.is_polynomial()) continue;
    return add(term.coefficient > 0 ? atom.left + (rest * atom.right)
                                    : ((rest + 1) * atom.right) - 1 - atom.left);
  }
  insert(margin);
}

void Facts::insert(const Index& margin) {
  if (is_plainly_false()) return;
  Index* same = nullptr;
  for (Index& known : margins_) {
    const int sign = parallel(known, margin);
    if (sign > 0) same = &known;
    if (sign < 0 && known.constant_term() + margin.constant_term() < 0) {
      margins_ = {-1};
      return;
    }
  }
  if (same == nullptr) {
    margins_.push_back(margin);
  } else if (margin.constant_term() < same->constant_term()) {
    *same = margin;
  }
}

void Facts::add(const Facts& more) {
  if (more.is_plainly_false()) margins_ = {-1};
  for (const Index& margin : more.margins_) insert(margin);
}

void Facts::add(const Predicate& predicate) {
  for (const Index& margin : predicate.non_negatives()) add(margin);
}

void Facts::add_equality(const Index& a, const Index& b) {
  const Index difference = (a - b).recombined();
  add(difference);
  add(-difference);
}

void Facts::add_inside(const Index& index, const Size& extent) {
  add(index);
  add(extent - 1 - index);
}

bool Facts::uses(const std::string& variable) const {
  return std::ranges::any_of(margins_, [&](const Index& margin) { return margin.uses(variable); });
}

Facts Facts::substitute(const Substitution& values) const {
  Facts changed;
  for (const Index& margin : margins_) changed.add(margin.substitute(values));
  return changed;
}

Formula Formula::of(const Index& margin) {
  const Range range = margin.range();
  if (range.min >= 0) return {};
  return range.max < 0 ? never() : Formula{Kind::margin, margin};
}

Formula Formula::of(const Facts& facts) {
  Formula all;
  for (const Index& margin : facts.margins()) all = std::move(all) & of(margin);
  return all;
}

Formula Formula::any_of(const std::vector<Facts>& cases) {
  Formula any = never();
  for (const Facts& facts : cases) any = std::move(any) | of(facts);
  return any;
}

void Formula::for_each_margin(const std::function<void(const Index&)>& visit) const {
  if (kind == Kind::margin) visit(margin);
  for (const Formula& part : parts) part.for_each_margin(visit);
}

Formula Formula::substitute(const Substitution& values) const {
  if (kind == Kind::margin) return of(margin.substitute(values));
  Formula changed{kind};
  for (const Formula& part : parts)
    changed = join(kind, std::move(changed), part.substitute(values));
  return changed;
}

Formula operator&(Formula a, Formula b) {
  return join(Formula::Kind::all, std::move(a), std::move(b));
}

Formula operator|(Formula a, Formula b) {
  return join(Formula::Kind::any, std::move(a), std::move(b));
}

Formula operator!(const Formula& formula) {
  using enum Formula::Kind;
  if (formula.kind == margin) return {margin, -formula.margin - 1};
  Formula opposite{formula.kind == all ? any : all};
  for (const Formula& part : formula.parts) opposite.parts.push_back(!part);
  return opposite;
}

}  // namespace sunward::prove
