#include "sunward/core/tile/dot_product.h"

#include <algorithm>

namespace sunward::tile {
namespace {

/// The operand's element that lies so many places further on.
Expr further(const Expr& operand, const Index& places) {
  return replace_loads(operand, [&](const Expr& read) {
    ExprNode node = *read;
    if (!node.indices.empty()) node.indices.back() = node.indices.back() + places;
    return rebuild(std::move(node));
  });
}

Expr widened_product(const DotProduct::Factors& factors, const Index& place) {
  const DType wide = is_float(factors.a.type()) ? DType::f32 : DType::i32;
  return cast(further(factors.a, place), wide) * cast(further(factors.b, place), wide);
}

bool is_widened(const Expr& value) {
  if (value->kind != ExprNode::Kind::cast) return false;
  const Expr& narrow = value->operands[0];
  const bool is_short =
      is_integer(narrow.type()) && (bits_of(narrow.type()) == 8 || bits_of(narrow.type()) == 16);
  const auto has_no_next = [](const Expr& read) { return read->indices.empty(); };
  return (value.type() == DType::f32 ? narrow.type() == DType::bf16
                                     : is_short && value.type() == DType::i32) &&
         std::ranges::none_of(loads_in(narrow), has_no_next);
}

/// If the load is in memory and moves with these axes by these steps. The step of -1 is its pitch.
std::optional<MatrixProduct::Operand> as_matrix(const Kernel& kernel, const Expr& read,
                                                const Axes& axes, const Dims& steps) {
  if (!read->is_load() || !read->guard.always() || !read->operands.empty()) return std::nullopt;
  const Buffer& buffer = kernel.buffers[read->source];
  const Index offset = flatten(read->indices, buffer.shape);
  MatrixProduct::Operand operand{substitute(read, assign(axes, Indices(axes.size())))};
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::optional<int64_t> stride = offset.stride_of(axes[i].name);
    if (!stride || (steps[i] >= 0 && *stride != steps[i] && axes[i].extent != 1))
      return std::nullopt;
    if (steps[i] < 0) operand.pitch = *stride;
  }
  return buffer.scope == Scope::registers ? std::nullopt : std::optional(operand);
}

/// Those of the products in the expression, in their order.
std::vector<DotProduct::Factors> factors_in(const Expr& sum) {
  std::vector<DotProduct::Factors> all;
  for (const Expr& part : post_order(sum)) {
    if (!part->is(Op::mul) || !std::ranges::all_of(part->operands, is_widened)) continue;
    all.push_back({part->operands[0]->operands[0], part->operands[1]->operands[0]});
    if (bits_of(all.back().a.type()) != bits_of(all.back().b.type())) return {};
  }
  return all;
}

}  // namespace

int64_t DotProduct::term_count() const {
  return saturates ? 2 : 4 / size_of(factors.at(0).a.type());
}

Expr DotProduct::term(const Index& place) const {
  if (!saturates) return widened_product(factors.at(0), place);
  std::optional<Expr> shorts;
  for (const Factors& own : factors) {
    const Expr pair = widened_product(own, place * 2) + widened_product(own, (place * 2) + 1);
    const Expr limited = apply(Op::max, apply(Op::min, pair, constant(DType::i32, INT16_MAX + 0.0)),
                               constant(DType::i32, INT16_MIN + 0.0));
    shorts = shorts ? *shorts + cast(limited, DType::i16) : cast(limited, DType::i16);
  }
  return cast(shorts.value(), DType::i32);
}

Expr DotProduct::sum() const {
  Expr total = term(0);
  for (int64_t place = 1; place < term_count(); ++place) total = total + term(place);
  return total;
}

std::optional<DotProduct> find_dot_product(const Expr& sum) {
  const std::vector<DotProduct::Factors> all = factors_in(sum);
  if (all.empty()) return std::nullopt;
  if (const DotProduct plain{{all[0]}}; plain.sum() == sum) return plain;
  // The first half of the products is the first term, in which each pair of factors has two.
  DotProduct saturating{.saturates = true};
  for (size_t i = 0; i < all.size() / 2; i += 2) {
    if (size_of(all[i].a.type()) != 1) return std::nullopt;
    saturating.factors.push_back(all[i]);
  }
  const bool matches = !saturating.factors.empty() && saturating.sum() == sum;
  return matches ? std::optional(saturating) : std::nullopt;
}

bool sums_along_dot(const Operation& operation) {
  const Expr& term = operation.value;
  return operation.reducer == Reducer::sum && !operation.reduce_axes.empty() &&
         operation.reduce_axes.back().mode == Mode::dot &&
         (term.type() == DType::i32 ||
          (term->is(Op::mul) && std::ranges::all_of(term->operands, is_widened)));
}

std::optional<MatrixProduct> find_matrix_product(const Kernel& kernel, const Operation& operation) {
  if (!sums_along_dot(operation) || operation.axes.size() != 2 ||
      operation.reduce_axes.size() != 2 || !operation.domain.always() ||
      !operation.value->is(Op::mul)) {
    return std::nullopt;
  }
  Axes axes;
  for (const TileAxis& own :
       {operation.axes[0], operation.axes[1], operation.reduce_axes[0], operation.reduce_axes[1]}) {
    if ((own.mode != Mode::serial && own.mode != Mode::dot) || !own.axis.extent.is_constant() ||
        own.axis.extent == 0)
      return {};
    axes.push_back(own.axis);
  }
  const std::vector<Expr>& factors = operation.value->operands;
  if (!std::ranges::all_of(factors, is_widened)) return std::nullopt;
  const Dims extents = to_dims(extents_of(axes));
  const auto target = as_matrix(kernel, operation.target, axes, {-1, 1, 0, 0});
  const auto a = as_matrix(kernel, factors[0]->operands[0], axes, {-1, 0, extents[3], 1});
  const auto b = as_matrix(kernel, factors[1]->operands[0], axes, {0, extents[3], -1, 1});
  if (!target || !a || !b || (target->pitch < extents[1] && extents[0] > 1)) return std::nullopt;
  return MatrixProduct{*target, *a, *b, extents[0], extents[1], extents[2], extents[3]};
}

}  // namespace sunward::tile
