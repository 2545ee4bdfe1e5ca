#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sunward/systems/tables/data/batch.h"

namespace sunward::tables {

class KeyFilter;
struct Expression;
struct Call;
using ExpressionPtr = std::shared_ptr<const Expression>;

/// A function of one row. Equal subexpressions that share a node are computed once.
struct Expression {
  using Kernel = Vector (*)(const Call&);

  bool is_column() const { return column >= 0; }

  std::string_view function;
  Type type;
  std::vector<ExpressionPtr> arguments;
  std::vector<Scalar> constants;
  int column = -1;
  Kernel kernel = nullptr;
  std::shared_ptr<const void> prepared;  ///< What the kernel made of the constants.
  double cost = 0;  ///< For each row, roughly in nanoseconds, with its arguments.
  bool may_fail = false;
  int depth = 1;
};

ExpressionPtr column(int index, const Type& type);
ExpressionPtr literal(Scalar value, const Type& type);

/// Applies a function that docs/systems/tables.md lists, with Polars' rules for nulls, NaN,
/// overflow and rounding. Throws InputError for an unknown function, or types that it does not
/// take.
ExpressionPtr call(std::string_view function, const Type& result,
                   std::vector<ExpressionPtr> arguments, std::vector<Scalar> constants = {});

/// False for most rows whose integer key is not in the filter, and true for all that are.
ExpressionPtr may_contain(ExpressionPtr key, std::shared_ptr<const KeyFilter> filter);

/// The terms of a predicate's outer `and`s. Two bounds on one integer become one term.
std::vector<ExpressionPtr> terms_of(const ExpressionPtr& predicate);

/// That needs none of the column's values.
bool tests_column_for_null(const Expression& expression);

/// Sets the flag of each column that the expression reads.
void mark_columns(const Expression& expression, std::vector<bool>& columns);

/// Computes expressions over one batch.
class Evaluator {
 public:
  /// New strings go in `strings`. The function `position` counts up from `position`.
  Evaluator(const Batch& batch, Arena& strings, int64_t position = 0)
      : batch_(batch), strings_(strings), position_(position) {}

  Vector operator()(const ExpressionPtr& expression) { return evaluate(*expression, nullptr); }
  Vector operator()(const Expression& expression) { return evaluate(expression, nullptr); }
  /// Takes values that were computed in another way.
  void learn(const Expression& expression, const Vector& values);
  const Batch& batch() const { return batch_; }
  /// Where the predicate is true, and so neither false nor null.
  Mask holds(const ExpressionPtr& predicate);

 private:
  struct Known {
    const Expression* expression;
    Vector vector;
    const Known* next;
  };

  Vector evaluate(const Expression& expression, Mask live);

  const Batch& batch_;
  Arena& strings_;
  int64_t position_;
  const Known* known_ = nullptr;
};

}  // namespace sunward::tables
