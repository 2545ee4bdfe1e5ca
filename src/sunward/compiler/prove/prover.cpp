#include "sunward/compiler/prove/prover.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "sunward/compiler/prove/narrow.h"

namespace sunward::prove {
namespace {

/// How many facts a plain proof may add up.
constexpr int kLongestChain = 3;

int64_t coefficient_in(const Index& index, const Index::Term& term) {
  for (const Index::Term& own : index.terms()) {
    if (same_factors(own, term)) return own.coefficient;
  }
  return 0;
}

bool follows(const Indices& facts, const Index& goal, int steps);

/// Tries each fact that cancels a term of the goal.
bool follows_by_cancelling(const Indices& facts, const Index& goal, int steps) {
  for (const Index& fact : facts) {
    for (const Index::Term& term : goal.terms()) {
      const int64_t other = coefficient_in(fact, term);
      if (other == 0 || (other > 0) != (term.coefficient > 0)) continue;
      const int64_t common = std::gcd(other, term.coefficient);
      const int64_t scale = std::abs(other / common);
      // Among integers, scale * goal > -scale is enough.
      const Index rest =
          (goal * scale) + (scale - 1) - (fact * std::abs(term.coefficient / common));
      if (rest.terms().size() <= goal.terms().size() && follows(facts, rest, steps - 1))
        return true;
      break;
    }
  }
  return false;
}

bool follows(const Indices& facts, const Index& goal, int steps) {
  if (goal.never_negative()) return true;
  return steps > 0 && goal.range().max >= 0 && follows_by_cancelling(facts, goal, steps);
}

bool plainly(const Facts& facts, const Index& margin) {
  Facts goal;
  goal.add(margin);
  return std::ranges::all_of(goal.margins(), [&](const Index& part) {
    return follows(facts.margins(), part, kLongestChain);
  });
}

bool plainly_excludes(const Facts& facts, const Formula& formula) {
  if (facts.is_plainly_false() || formula.is_false()) return true;
  return formula.is_true() && std::ranges::any_of(facts.margins(), [&](const Index& margin) {
           return follows(facts.margins(), -margin - 1, kLongestChain - 1);
         });
}

void write_key(const Formula& formula, std::string& key) {
  if (formula.kind == Formula::Kind::margin) key += formula.margin.text();
  key += formula.kind == Formula::Kind::any ? '{' : '[';
  for (const Formula& part : formula.parts) write_key(part, key);
  key += ']';
}

/// The terms that `factor` plainly divides, divided by it.
Index multiples_of(const Index& index, const Index& factor) {
  Index sum;
  for (const Index::Term& term : index.terms()) {
    if (const Index own = Index::of(term); own % factor == 0 && own / factor * factor == own)
      sum = sum + (own / factor);
  }
  return sum;
}

}  // namespace

int64_t value_at(const Index& index, const Point& point) {
  Substitution values;
  index.for_each_atom([&](const Atom& atom) {
    const auto found = point.find(atom.text);
    if (atom.is_variable())
      values[atom.text] = found == point.end() ? atom.range.min : found->second;
    if (atom.kind == Atom::Kind::lookup) values.insert(filling_table(atom.table.name, 0));
  });
  return index.substitute(values).value();
}

void Prover::watch_time() const {
  if (std::chrono::steady_clock::now() > deadline_) throw TimeIsUp();
}

Facts Prover::beyond(const Facts& facts, const Facts& goal) {
  watch_time();
  Facts rest;
  for (const Index& margin : goal.margins()) {
    if (follows(facts.margins(), margin, kLongestChain)) continue;
    const Index simpler = simplified(facts, margin);
    if (simpler == margin || !plainly(facts, simpler)) rest.add(simpler);
  }
  return rest;
}

bool Prover::implies(const Facts& facts, const Facts& goal, Effort effort) {
  return std::ranges::all_of(beyond(facts, goal).margins(), [&](const Index& margin) {
    return excludes(facts, !Formula::of(margin), effort);
  });
}

bool Prover::equal(const Facts& facts, const Index& a, const Index& b, Effort effort) {
  if (a == b) return true;
  Facts goal;
  goal.add_equality(a, b);
  return implies(facts, goal, effort);
}

bool Prover::excludes(const Facts& facts, const Formula& formula, Effort effort) {
  if (plainly_excludes(facts, formula)) return true;
  const Formula all = Formula::of(facts) & formula;
  if (all.is_true()) return false;
  std::string key = effort == Effort::full ? "!" : "?";
  write_key(all, key);
  if (const auto known = answers_.find(key); known != answers_.end()) return known->second;
  return answers_[key] = ask(facts, formula, effort) == Smt::Answer::impossible;
}

Smt::Answer Prover::ask(const Facts& facts, const Formula& formula, Effort effort) {
  watch_time();
  const Narrowed claim = narrow(facts, formula);
  if (plainly_excludes(claim.facts, claim.formula)) return Smt::Answer::impossible;
  const Formula all = Formula::of(claim.facts) & claim.formula;
  Point point;
  const Smt::Answer answer = all.is_true() ? Smt::Answer::possible : smt_.ask(all, effort, point);
  if (answer == Smt::Answer::unknown) watch_time();
  if (answer != Smt::Answer::possible || effort != Effort::full) return answer;
  example_ = point;
  for (const auto& [name, value] : claim.old_variables) example_[name] = value_at(value, point);
  return answer;
}

/// Looks for index = factor * high + low, where the facts keep `low` within one run of `factor`.
Index Prover::divided(const Facts& facts, const Index& index, const Index& divisor,
                      bool is_quotient) {
  constexpr int64_t kMostRuns = 64;
  Indices factors{divisor};
  if (divisor.is_constant()) {
    std::set<int64_t, std::greater<>> shared;
    for (const Index::Term& term : index.terms())
      shared.insert(std::gcd(term.coefficient, divisor.value()));
    for (const int64_t factor : shared) {
      if (factor > 1 && factor != divisor.value()) factors.emplace_back(factor);
    }
  }
  for (const Index& factor : factors) {
    const Index high = multiples_of(index, factor);
    const Index low = index - (high * factor);
    Range runs = factor.is_constant() ? (low / factor).range() : Range{0, 0};
    if (runs.max - runs.min > kMostRuns) continue;
    while (runs.min < runs.max && plainly(facts, low - ((runs.min + 1) * factor))) ++runs.min;
    const Index rest = low - (runs.min * factor);
    if (!plainly(facts, rest) || !plainly(facts, factor - 1 - rest)) continue;
    if (factor == divisor) return is_quotient ? high + runs.min : rest;
    const Index part = divided(facts, high + runs.min, divisor / factor, is_quotient);
    return is_quotient ? part : (part * factor) + rest;
  }
  return is_quotient ? index / divisor : index % divisor;
}

Index Prover::simplified(const Facts& facts, const Atom& atom) {
  const Index a = simplified(facts, atom.left);
  const Index b = simplified(facts, atom.right);
  if (atom.kind >= Atom::Kind::exclusive_or) return atom.on(a, b);
  if (atom.kind != Atom::Kind::minimum)
    return divided(facts, a, b, atom.kind == Atom::Kind::quotient);
  if (plainly(facts, b - a)) return a;
  return plainly(facts, a - b) ? b : min(a, b);
}

Index Prover::simplified(const Facts& facts, const Index& index) {
  const auto simple = [&](const std::shared_ptr<const Atom>& atom) {
    if (atom->is_variable()) return Index::of({1, {atom}});
    if (const auto found = simpler_.find(atom->text); found != simpler_.end()) return found->second;
    return simpler_[atom->text] = simplified(facts, *atom);
  };
  const auto is_plain = [](const Index::Term& term) {
    return std::ranges::all_of(term.factors, &Atom::is_variable);
  };
  if (facts.margins().empty() || std::ranges::all_of(index.terms(), is_plain)) return index;
  if (!(facts == simpler_under_)) {
    simpler_under_ = facts;
    simpler_.clear();
  }
  Index sum = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    Index product = term.coefficient;
    for (const auto& atom : term.factors) product = product * simple(atom);
    sum = sum + product;
  }
  return sum.recombined();
}

}  // namespace sunward::prove
