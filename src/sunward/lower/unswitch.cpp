#include <algorithm>

#include "sunward/lower/loops.h"
#include "sunward/lower/lower.h"

namespace sunward::tile {
namespace {

/// Each doubles the code.
constexpr size_t kMostTests = 3;

/// The tests that choose between loads, and are the same at every point of the operation.
std::vector<Expr> invariant_tests(const Operation& operation) {
  const auto is_invariant = [&](const Expr& condition) {
    const auto is_used = [&](const TileAxis& own) { return uses(condition, own.axis.name); };
    return std::ranges::none_of(operation.axes, is_used) &&
           std::ranges::none_of(operation.reduce_axes, is_used);
  };
  std::vector<Expr> tests;
  for (const Expr& part : post_order(operation.value)) {
    if (part->kind != ExprNode::Kind::select) continue;
    const std::vector<Expr>& parts = part->operands;
    if (parts[0]->kind == ExprNode::Kind::test && is_invariant(parts[0]) &&
        !loads_in(parts[1]).empty() && !loads_in(parts[2]).empty() &&
        std::ranges::count(tests, parts[0]) == 0) {
      tests.push_back(parts[0]);
    }
  }
  return tests;
}

Block branches_of(const Operation& operation) {
  const std::vector<Expr> tests = invariant_tests(operation);
  if (tests.empty() || tests.size() > kMostTests) return {operation};
  const auto given = [&](bool holds) {
    Operation decided = operation;
    decided.value = transform(operation.value, [&](const Expr& part) {
      const bool chooses = part->kind == ExprNode::Kind::select && part->operands[0] == tests[0];
      return chooses ? part->operands[holds ? 1 : 2] : part;
    });
    return branches_of(decided);
  };
  return {If{tests[0]->guard, given(true), given(false)}};
}

}  // namespace

Kernel unswitch(Kernel kernel) {
  kernel.body = replace_statements(std::move(kernel.body), [](const Statement& statement) {
    const auto* operation = std::get_if<Operation>(&statement);
    return operation != nullptr ? std::optional(branches_of(*operation)) : std::nullopt;
  });
  return kernel;
}

}  // namespace sunward::tile
