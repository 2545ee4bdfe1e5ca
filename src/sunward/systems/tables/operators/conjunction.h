#pragma once

#include "sunward/systems/tables/operators/fusion.h"

namespace sunward::tables {

/// Predicates that must all hold. Each thread samples how many rows each of them passes, as it
/// goes, and runs first those that remove most for their cost.
class Conjunction {
 public:
  explicit Conjunction(Context& context) : context_(&context), threads_(context.threads()) {}

  /// A hint only saves later work, and is skipped while it removes few rows.
  void add(const ExpressionPtr& predicate, bool is_hint = false);
  bool empty() const { return terms_.empty(); }
  Batch apply(const Batch& batch, Worker& worker);
  /// Reports the terms' expressions, and gives the share of the rows that each term passes.
  std::string describe();

 private:
  struct Term {
    ExpressionPtr predicate;
    bool is_hint;
    Fusion fusion;
  };
  struct alignas(64) Ranking {
    int64_t batches = 0;
    std::vector<double> pass_rates;
    std::vector<size_t> order;
  };

  void rank(const Batch& batch, Ranking& ranking, Worker& worker) const;

  Context* context_;
  std::vector<Term> terms_;
  std::vector<Ranking> threads_;
};

}  // namespace sunward::tables
