#include "sunward/core/graph/expr.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "sunward/error.h"

namespace sunward {
namespace {

using Kind = ExprNode::Kind;

void mix(size_t& hash, size_t value) { hash = std::rotl(hash ^ value, 29) * 0x9e3779b97f4a7c15; }

void mix(size_t& hash, const Indices& indices) {
  for (const Index& index : indices) {
    mix(hash, index.constant_term());
    for (const Index::Term& term : index.terms()) {
      mix(hash, term.coefficient);
      for (const auto& atom : term.factors) mix(hash, std::hash<std::string>{}(atom->text));
    }
  }
}

uint64_t raw_bits(Scalar value) { return std::bit_cast<uint64_t>(value); }

bool is_constant(const Expr& expr) { return expr->kind == Kind::constant; }

bool is_one(const Expr& expr) {
  return is_constant(expr) && convert(expr->value, expr.type(), DType::f64).real == 1;
}

Expr make_apply(Op op, std::vector<Expr> operands) {
  const OpInfo& meaning = info(op);
  const DType type = operands[0].type();
  if (std::ssize(operands) != meaning.arity) {
    throw InputError("{} takes {} operands, not {}", meaning.name, meaning.arity, operands.size());
  }
  if (operands.back().type() != type) {
    throw InputError("{} takes operands of one type, not {} and {}", meaning.name, name_of(type),
                     name_of(operands.back().type()));
  }
  if (is_float(type) ? meaning.on_reals == nullptr : meaning.on_integers == nullptr) {
    throw InputError("{} is not defined on {}", meaning.name, name_of(type));
  }
  const DType result = is_comparison(op) ? DType::boolean : type;
  if (std::ranges::all_of(operands, is_constant)) {
    return constant(result, apply(op, type, operands[0]->value, operands.back()->value));
  }
  if ((op == Op::mul || op == Op::div) && is_one(operands[1])) return operands[0];
  if (op == Op::mul && is_one(operands[0])) return operands[1];
  return Expr({.kind = Kind::apply, .type = result, .op = op, .operands = std::move(operands)});
}

}  // namespace

Expr::Expr() : Expr(ExprNode{}) {}

Expr::Expr(ExprNode node) {
  node.hash = static_cast<size_t>(node.kind) + 1;
  mix(node.hash, static_cast<size_t>(node.type));
  mix(node.hash, static_cast<size_t>(node.op));
  mix(node.hash, raw_bits(node.value));
  mix(node.hash, node.source);
  mix(node.hash, node.indices);
  mix(node.hash, node.guard.non_negatives());
  node.tree_size = 1;
  node.reads_tables =
      node.guard.reads_tables() || std::ranges::any_of(node.indices, &Index::reads_tables);
  for (const Expr& operand : node.operands) {
    mix(node.hash, operand->hash);
    node.tree_size += operand->tree_size;
    node.reads_tables |= operand->reads_tables;
  }
  if (node.tree_size > kMaxExprSize) {
    throw InputError("an expression is past the limit of {} operations", kMaxExprSize);
  }
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

DType Expr::type() const { return node_->type; }

bool operator==(const Expr& a, const Expr& b) {
  if (a.node_ == b.node_) return true;
  return a->hash == b->hash && a->kind == b->kind && a->type == b->type && a->op == b->op &&
         raw_bits(a->value) == raw_bits(b->value) && a->source == b->source &&
         a->indices == b->indices && a->guard == b->guard && a->indirect_dims == b->indirect_dims &&
         a->operands == b->operands;
}

Expr constant(DType type, Scalar value) { return Expr({.type = type, .value = value}); }

Expr constant(DType type, double value) {
  const Scalar real{.real = value};
  return constant(type, is_float(type) ? real : convert(real, DType::f64, type));
}

Expr index_value(const Index& index) {
  if (index.is_constant()) return constant(DType::i64, Scalar{.integer = index.value()});
  return Expr({.kind = Kind::index, .type = DType::i64, .indices = {index}});
}

Expr test(const Predicate& predicate) {
  if (predicate.always()) return constant(DType::boolean, 1.0);
  if (predicate.never()) return constant(DType::boolean, 0.0);
  return Expr({.kind = Kind::test, .type = DType::boolean, .guard = predicate});
}

Expr load(SourceId source, DType type, Indices indices, const Predicate& guard) {
  return indirect_load(source, type, std::move(indices), {}, {}, guard);
}

Expr indirect_load(SourceId source, DType type, Indices indices, std::vector<size_t> indirect_dims,
                   std::vector<Expr> positions, const Predicate& guard) {
  if (guard.never()) return constant(type, 0.0);
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i].type() != DType::i64) {
      throw InputError("an indirect index must be an i64, not {}", name_of(positions[i].type()));
    }
    indices.at(indirect_dims.at(i)) = 0;
  }
  return Expr({.kind = Kind::load,
               .type = type,
               .source = source,
               .indices = std::move(indices),
               .guard = guard,
               .operands = std::move(positions),
               .indirect_dims = std::move(indirect_dims)});
}

Expr cast(const Expr& value, DType type) {
  if (value.type() == type) return value;
  if (is_constant(value)) return constant(type, convert(value->value, value.type(), type));
  return Expr({.kind = Kind::cast, .type = type, .operands = {value}});
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (condition.type() != DType::boolean || if_true.type() != if_false.type()) {
    throw InputError("select takes a bool and two values of one type, not {}, {} and {}",
                     name_of(condition.type()), name_of(if_true.type()), name_of(if_false.type()));
  }
  if (is_constant(condition)) return condition->value.integer != 0 ? if_true : if_false;
  if (if_true == if_false) return if_true;
  const bool already_zero_elsewhere = condition->kind == Kind::test && if_true->is_load() &&
                                      if_true->guard == condition->guard &&
                                      if_false == constant(if_false.type(), 0.0);
  if (already_zero_elsewhere) return if_true;
  return Expr(
      {.kind = Kind::select, .type = if_true.type(), .operands = {condition, if_true, if_false}});
}

Expr apply(Op op, const Expr& a) { return make_apply(op, {a}); }
Expr apply(Op op, const Expr& a, const Expr& b) { return make_apply(op, {a, b}); }

Expr guarded(const Predicate& guard, const Expr& value, const Expr& fill) {
  if (guard.always()) return value;
  const Expr safe = replace_loads(value, [&](const Expr& old) {
    ExprNode node = *old;
    node.guard = node.guard & guard;
    return rebuild(std::move(node));
  });
  const bool zero_already = safe->is_load() && fill == constant(fill.type(), 0.0);
  return zero_already ? safe : select(test(guard), safe, fill);
}

std::vector<Expr> post_order(const Expr& expr) {
  std::vector<Expr> order;
  std::unordered_set<Expr, ExprHash> seen;
  const std::function<void(const Expr&)> visit = [&](const Expr& part) {
    if (!seen.insert(part).second) return;
    for (const Expr& operand : part->operands) visit(operand);
    order.push_back(part);
  };
  visit(expr);
  return order;
}

std::vector<Expr> loads_in(const Expr& expr) {
  std::vector<Expr> parts = post_order(expr);
  std::erase_if(parts, [](const Expr& part) { return !part->is_load(); });
  return parts;
}

Indices indices_in(const Expr& expr) {
  Indices all;
  for (const Expr& part : post_order(expr)) {
    all.insert(all.end(), part->indices.begin(), part->indices.end());
    all.insert(all.end(), part->guard.non_negatives().begin(), part->guard.non_negatives().end());
  }
  return all;
}

bool uses(const Expr& expr, const std::string& variable) {
  return expr->guard.uses(variable) ||
         std::ranges::any_of(expr->indices, [&](auto& index) { return index.uses(variable); }) ||
         std::ranges::any_of(expr->operands, [&](auto& part) { return uses(part, variable); });
}

Expr transform(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  std::unordered_map<Expr, Expr, ExprHash> changed;
  for (const Expr& part : post_order(expr)) {
    if (part->operands.empty()) {
      changed.emplace(part, change(part));
      continue;
    }
    ExprNode node = *part;
    for (Expr& operand : node.operands) operand = changed.at(operand);
    // A part that folds to a constant or to an operand has nothing new to change.
    const Expr rebuilt = rebuild(node);
    const bool is_operand = std::ranges::find(node.operands, rebuilt) != node.operands.end();
    changed.emplace(part, is_operand ? rebuilt : change(rebuilt));
  }
  return changed.at(expr);
}

Expr replace_loads(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  return transform(expr, [&](const Expr& part) { return part->is_load() ? change(part) : part; });
}

Expr map_indices(const Expr& expr, const std::function<Index(const Index&)>& change) {
  return transform(expr, [&](const Expr& part) {
    if (part->indices.empty() && part->guard.always()) return part;
    ExprNode node = *part;
    for (Index& index : node.indices) index = change(index);
    node.guard = {};
    for (const Index& margin : part->guard.non_negatives())
      node.guard = node.guard & Predicate::at_least(change(margin), 0);
    return rebuild(std::move(node));
  });
}

Expr substitute(const Expr& expr, const Substitution& values) {
  return map_indices(expr, [&](const Index& index) { return index.substitute(values); });
}

Expr rebuild(ExprNode node) {
  switch (node.kind) {
    case Kind::constant: break;
    case Kind::index: return index_value(node.indices.at(0));
    case Kind::test: return test(node.guard);
    case Kind::load:
      return indirect_load(node.source, node.type, std::move(node.indices),
                           std::move(node.indirect_dims), std::move(node.operands), node.guard);
    case Kind::cast: return cast(node.operands.at(0), node.type);
    case Kind::select: return select(node.operands.at(0), node.operands.at(1), node.operands.at(2));
    case Kind::apply: return make_apply(node.op, std::move(node.operands));
  }
  return Expr(std::move(node));
}

}  // namespace sunward
