#include "sunward/core/graph/quantized.h"

#include <algorithm>
#include <set>

namespace sunward {
namespace {

bool is_direct_load(const Expr& value) {
  return value->is_load() && value->guard.always() && value->operands.empty();
}

/// The load that `value` is a cast of, if it is of narrow integers.
std::optional<Expr> widened_levels(const Expr& value) {
  if (value->kind != ExprNode::Kind::cast) return std::nullopt;
  const Expr& read = value->operands[0];
  const bool is_narrow = is_integer(read.type()) && bits_of(read.type()) <= 8;
  return is_narrow && is_direct_load(read) ? std::optional(read) : std::nullopt;
}

/// As an i32, if it is one of the values that the levels can have.
std::optional<Expr> zero_point_of(const Expr& value, DType levels) {
  if (const auto read = widened_levels(value); read && read->type() == levels)
    return cast(*read, DType::i32);
  const bool fits =
      value->kind == ExprNode::Kind::constant && cast(cast(value, levels), value.type()) == value;
  return fits ? std::optional(cast(value, DType::i32)) : std::nullopt;
}

bool is_scale(const Expr& value) {
  const Expr& stored = value->kind == ExprNode::Kind::cast ? value->operands[0] : value;
  return is_float(stored.type()) &&
         (is_direct_load(stored) || stored->kind == ExprNode::Kind::constant);
}

}  // namespace

std::optional<Quantized> find_quantized(const Expr& value) {
  if (value.type() != DType::f32 && value.type() != DType::i32) return std::nullopt;
  const bool is_scaled = value->is(Op::mul) && is_scale(value->operands[1]);
  const Expr& centred = is_scaled ? value->operands[0] : value;
  const bool is_shifted = centred->is(Op::sub);
  const auto levels = widened_levels(is_shifted ? centred->operands[0] : centred);
  if (!levels) return std::nullopt;
  const auto zero =
      is_shifted ? zero_point_of(centred->operands[1], levels->type()) : constant(DType::i32, 0.0);
  if (!zero) return std::nullopt;
  return Quantized{*levels, *zero, is_scaled ? value->operands[1] : constant(value.type(), 1.0)};
}

std::optional<Quantized> dequantized_by(const Node& node) {
  if (!node.is_map()) return std::nullopt;
  const bool is_rounded =
      is_short_float(node.body.type()) && node.body->kind == ExprNode::Kind::cast;
  return find_quantized(is_rounded ? node.body->operands[0] : node.body);
}

bool has_quantized_products(const Graph& graph) {
  std::set<TensorId> dequantized;
  const auto is_dequantized = [&](const Expr& read) {
    return read->is_load() && dequantized.contains(read->source);
  };
  for (const Node& node : graph.nodes) {
    if (is_dequantizer(node) || (node.is_map() && is_dequantized(node.body)))
      dequantized.insert(node.output);
    if (node.reduce() != nullptr && node.body->is(Op::mul) &&
        std::ranges::all_of(node.body->operands, is_dequantized)) {
      return true;
    }
  }
  return false;
}

bool has_bf16_products(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.reduce() != nullptr && node.body->is(Op::mul) &&
           std::ranges::all_of(loads_in(node.body),
                               [](const Expr& read) { return read.type() == DType::bf16; });
  });
}

}  // namespace sunward
