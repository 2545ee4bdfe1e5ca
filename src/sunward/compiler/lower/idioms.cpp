#include "sunward/compiler/lower/idioms.h"

#include <algorithm>
#include <set>

namespace sunward::tile {
namespace {

bool is_zero_constant(const Expr& value) { return value == constant(value.type(), 0.0); }

/// What a loop's statements name.
struct LoopContents {
  explicit LoopContents(const For& loop) : variables{loop.variable} {
    Block body = loop.body;
    for_each_statement(body, [&](const Statement& statement) { add(statement); });
  }

  void add(const Statement& statement) {
    if (const auto* alloc = std::get_if<Alloc>(&statement)) own_buffers.insert(alloc->buffer);
    if (const auto* inner = std::get_if<For>(&statement)) variables.insert(inner->variable);
    if (const auto* operation = std::get_if<Operation>(&statement)) {
      operations.push_back(*operation);
      // An index from data must be checked even if its value is not used.
      for (const Expr& read : loads_in(operation->value))
        has_other_effects |= !read->operands.empty();
      for (const TileAxis& lane : operation->axes) variables.insert(lane.axis.name);
    }
    has_other_effects |=
        std::holds_alternative<Sort>(statement) || std::holds_alternative<Collective>(statement);
  }

  /// Whether it has one value all through the loop.
  bool is_fixed(const Expr& read) const {
    const auto writes_it = [&](const Operation& own) { return own.target->source == read->source; };
    return std::ranges::none_of(variables, [&](auto& name) { return uses(read, name); }) &&
           std::ranges::none_of(operations, writes_it);
  }

  std::set<std::string> variables;
  std::set<BufferId> own_buffers;
  std::vector<Operation> operations;
  bool has_other_effects = false;
};

/// `expr` when the flag has this value. A guarded load of it is false outside its guard.
Expr given(const Expr& flag, bool value, const Expr& expr) {
  return replace_loads(expr, [&](const Expr& read) {
    if (read->source != flag->source || read->indices != flag->indices) return read;
    return value ? test(read->guard) : constant(DType::boolean, 0.0);
  });
}

bool is_idle_without(const Expr& flag, const LoopContents& loop) {
  return std::ranges::all_of(loop.operations, [&](const Operation& operation) {
    if (loop.own_buffers.contains(operation.target->source)) return true;
    const Expr value = given(flag, false, operation.value);
    const bool adds_zero = value->is(Op::add) && value->operands[0] == operation.target &&
                           is_zero_constant(value->operands[1]);
    return !operation.reducer && (value == operation.target || adds_zero);
  });
}

/// The first boolean that the loop's last operation could as well read before the loop.
std::optional<Expr> candidate_flag(const Kernel& kernel, const LoopContents& loop) {
  for (const Expr& read : loads_in(loop.operations.back().value)) {
    if (read.type() != DType::boolean || !read->operands.empty()) continue;
    // The loop may read it only under conditions that keep it inside its buffer.
    const Shape& shape = kernel.buffers[read->source].shape;
    const Expr flag = load(read->source, read.type(), read->indices,
                           Predicate::inside(flatten(read->indices, shape), product(shape)));
    if (flag->is_load() && loop.is_fixed(flag)) return flag;
  }
  return std::nullopt;
}

}  // namespace

std::optional<ProductStep> product_step(const Operation& operation) {
  const Expr& sum = operation.value;
  if (!is_float(sum.type()) || !sum->is(Op::add) || sum->operands[0] != operation.target) return {};
  Expr term = sum->operands[1];
  Expr counts = constant(DType::boolean, 1.0);
  while (term->kind == ExprNode::Kind::select && is_zero_constant(term->operands[2])) {
    const Expr& condition = term->operands[0];
    counts = counts->kind == ExprNode::Kind::constant ? condition
                                                      : apply(Op::bit_and, counts, condition);
    term = Expr(term->operands[1]);
  }
  if (!term->is(Op::mul)) return std::nullopt;
  return ProductStep{term->operands[0], term->operands[1], counts};
}

std::optional<FlaggedLoop> flagged_loop(const Kernel& kernel, const For& loop) {
  if (std::ranges::count(kernel.buffers, DType::boolean, &Buffer::type) == 0) return std::nullopt;
  const LoopContents contents(loop);
  if (contents.operations.empty() || contents.has_other_effects) return std::nullopt;
  const std::optional<Expr> flag = candidate_flag(kernel, contents);
  if (!flag || !is_idle_without(*flag, contents)) return std::nullopt;
  Block body = loop.body;
  map_expressions(body, [&](const Expr& expr) { return given(*flag, true, expr); });
  return FlaggedLoop{*flag, body};
}

}  // namespace sunward::tile
