#pragma once

#include <set>
#include <unordered_map>

#include "sunward/compiler/target/cpu/operation_printer.h"

namespace sunward::rvv {

/// Prints one strip (see lower/strip_mine.h) with RVV intrinsics. What is the same in all lanes is
/// left to the printer of scalars.
class StripPrinter {
 public:
  /// Opens the strip's loop. Its statements follow, and then `close`.
  StripPrinter(const tile::Kernel& kernel, const tile::For& strip, CodeWriter& code,
               cpu::OperationPrinter& scalars);
  void close();

  void declare_registers(tile::BufferId buffer);
  void print(const tile::Operation& operation);
  void print(const tile::Prefetch& early) { value(early.element); }
  /// Values computed so far are out of scope.
  void forget();

 private:
  struct Value {
    std::string name;
    bool is_vector = false;
  };

  /// The partial results of one reduction, a lane each.
  struct Partials {
    Expr target;
    Op op = Op::add;
    std::string name;
    std::string squares;  ///< For min and max: where a NaN shows.
  };

  void start_reduction(const tile::Operation& operation);
  void accumulate(const Partials& partials, const Expr& term);
  void finish_reduction(const Partials& partials);

  Value value(const Expr& expr);
  /// These give a formula, for an expression that varies.
  std::string formula(const Expr& expr);
  std::string load(const Expr& read);
  std::string select(const Expr& condition, const Expr& if_true, const Expr& if_false);
  std::string binary(const Expr& expr);
  std::string extreme(const Expr& expr);
  std::string stored_value(const tile::Operation& operation);
  std::string multiply_into(std::string_view name, const std::string& sum, const Expr& product);
  std::string mask(const Predicate& predicate);

  std::string as_vector(const Expr& expr);
  bool varies(const Expr& expr) const;
  bool is_lane_product(const Expr& expr) const { return expr->is(Op::mul) && varies(expr); }
  Index offset_of(const Expr& element) const;
  std::string step_of(const Expr& element);
  std::string register_of(const Expr& element) const;

  const tile::Kernel& kernel_;
  CodeWriter& code_;
  cpu::OperationPrinter& scalars_;
  std::string lane_;   ///< The strip's variable. In C++ it holds the first lane's value.
  std::string group_;  ///< The class in rvv.h for its LMUL.
  std::set<tile::BufferId> vectors_;
  std::vector<Partials> reductions_;
  std::unordered_map<Expr, Value, ExprHash> computed_;
};

}  // namespace sunward::rvv
