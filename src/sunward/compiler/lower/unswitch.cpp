#include <algorithm>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/lower.h"

namespace sunward::tile {
namespace {

/// How many times larger the code may get. The branches of a concatenation share none of it.
constexpr int64_t kMostGrowth = 8;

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

/// Whether `condition` comes out as `test` did, as i < 6 holds where i < 5 does.
bool follows(const Expr& condition, const Expr& test, bool holds) {
  if (condition == test) return true;
  const Indices& own = condition->guard.non_negatives();
  const Indices& known = test->guard.non_negatives();
  if (condition->kind != ExprNode::Kind::test || own.size() != 1 || known.size() != 1) return false;
  const Index slack = own[0] - known[0];
  return (holds ? slack : -slack).never_negative();
}

/// Gives nothing if that takes more operations than are `left`.
std::optional<Block> branches_of(const Operation& operation, int64_t& left) {
  const std::vector<Expr> tests = invariant_tests(operation);
  if (tests.empty()) {
    left -= std::ssize(post_order(operation.value));
    return left >= 0 ? std::optional(Block{operation}) : std::nullopt;
  }
  const Expr& outermost = tests.back();
  const auto given = [&](bool holds) {
    Operation decided = operation;
    decided.value = transform(operation.value, [&](const Expr& part) {
      const bool chooses =
          part->kind == ExprNode::Kind::select && follows(part->operands[0], outermost, holds);
      return chooses ? part->operands[holds ? 1 : 2] : part;
    });
    return branches_of(decided, left);
  };
  const std::optional<Block> then = given(true);
  const std::optional<Block> otherwise = then ? given(false) : std::nullopt;
  if (!then || !otherwise) return std::nullopt;
  return Block{If{outermost->guard, *then, *otherwise}};
}

}  // namespace

Kernel unswitch(Kernel kernel) {
  kernel.body = replace_statements(std::move(kernel.body), [](const Statement& statement) {
    const auto* operation = std::get_if<Operation>(&statement);
    if (operation == nullptr) return std::optional<Block>();
    int64_t left = kMostGrowth * std::ssize(post_order(operation->value));
    return branches_of(*operation, left);
  });
  return kernel;
}

}  // namespace sunward::tile
