#include "sunward/systems/tables/operators/conjunction.h"

#include "sunward/core/base/units.h"

namespace sunward::tables {
namespace {

constexpr int64_t kSampledRows = 192;
constexpr int64_t kBatchesBetweenSamples = 48;
constexpr double kMostPassedByHint = 0.6;
/// Up to this cost, computing a term on all rows beats picking out over a quarter of them.
constexpr double kCheapTerm = 0.8;

}  // namespace

void Conjunction::add(const ExpressionPtr& predicate, bool is_hint) {
  for (const ExpressionPtr& term : terms_of(predicate))
    terms_.push_back({term, is_hint, Fusion(*context_, {&term, 1})});
  for (Ranking& ranking : threads_) ranking = {};
}

void Conjunction::rank(const Batch& batch, Ranking& ranking, Worker& worker) const {
  const Charge charge(worker, context_->statistics());
  const Arena::Scope scope(worker.scratch);
  const int64_t n = std::min(batch.size(), kSampledRows);
  const Batch sample = batch.select(row_sequence(0, n, worker.scratch), n);
  const double weight = ranking.pass_rates.empty() ? 1 : 0.4;
  ranking.pass_rates.resize(terms_.size(), 1);
  ranking.order.clear();
  for (size_t i = 0; i < terms_.size(); ++i) {
    double& rate = ranking.pass_rates[i];
    if (!terms_[i].predicate->may_fail) {
      const int64_t passed =
          count_ones(Evaluator(sample, worker.scratch).holds(terms_[i].predicate), n);
      rate += weight * (static_cast<double>(passed) / static_cast<double>(n) - rate);
    }
    if (!terms_[i].is_hint || rate <= kMostPassedByHint) ranking.order.push_back(i);
  }
  // A term that may fail sees only the rows that the terms before it have passed.
  const auto cost_per_removal = [&](size_t i) {
    const Expression& term = *terms_[i].predicate;
    return term.may_fail ? 1e300 : term.cost / (1.001 - ranking.pass_rates[i]);
  };
  std::ranges::stable_sort(ranking.order, {}, cost_per_removal);
}

Batch Conjunction::apply(const Batch& batch, Worker& worker) {
  Ranking& ranking = threads_[worker.index];
  if (ranking.batches++ % kBatchesBetweenSamples == 0) rank(batch, ranking, worker);
  Batch rest = batch;
  Mask passed = nullptr;
  for (const size_t i : ranking.order) {
    const ExpressionPtr& term = terms_[i].predicate;
    if (passed && (term->may_fail || term->cost > kCheapTerm ||
                   4 * count_ones(passed, rest.size()) < rest.size())) {
      rest = rest.filter(std::exchange(passed, nullptr));
      if (rest.size() == 0) return rest;
    }
    Evaluator evaluate(rest, worker.scratch);
    terms_[i].fusion.run(evaluate, worker);
    passed = both(passed, evaluate.holds(term), rest.size(), worker.scratch);
  }
  return rest.filter(passed);
}

std::string Conjunction::describe() {
  for (Term& term : terms_) term.fusion.describe();
  const Ranking& ranking = *std::ranges::max_element(threads_, {}, &Ranking::batches);
  std::string text;
  for (size_t i = 0; i < ranking.pass_rates.size(); ++i)
    text += fmt::format("{}{}{}", i == 0 ? "last samples passed " : ", ",
                        terms_[i].predicate->may_fail ? "?" : share_text(ranking.pass_rates[i], 1),
                        terms_[i].is_hint ? " (a join's keys)" : "");
  return text;
}

}  // namespace sunward::tables
