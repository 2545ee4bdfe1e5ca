#include "sunward/compiler/schedule/simt/operands.h"

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/product.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/graph/quantized.h"

namespace sunward::simt {
namespace {

/// Its lines and its depth.
constexpr std::pair<int64_t, int64_t> kSmallBlock{16, 64};

/// Terms outside the domain get a zero on the left, and the right is read there all the same.
Expr kept_inside(const KernelBuilder& builder, const Expr& operand) {
  return replace_loads(operand, [&](const Expr& read) {
    if (!read->operands.empty()) return read;
    const Predicate inside = Predicate::inside(read->indices[0], builder.shape_of(read->source)[0]);
    return load(read->source, read.type(), read->indices, read->guard & inside);
  });
}

/// If both factors are quantised with one scale for the whole depth, and the weights are centred
/// in an i8: makes the nest a sum of products of i8, and leaves the rest to its epilogue.
///
///     sum((a - offset) * w) = sum(a * w) - offset * sum(w)
bool sum_bytes(KernelBuilder& builder, Nest& nest) {
  const auto left = find_quantized(nest.term->operands.at(0));
  const auto right = find_quantized(nest.term->operands.at(1));
  if (!left || !right || !builder.is_constant(right->levels) ||
      depends_on_sizes(extents_of(nest.reduce_axes)) ||
      point_count(nest.reduce_axes) > Quantized::kMostTerms) {
    return false;
  }
  const auto shift = [](const Quantized& own) {
    return constant(DType::i32, own.levels.type() == DType::u8 ? 128.0 : 0.0);
  };
  const auto is_shared = [&](const Expr& parameter) {
    return used_by(nest.reduce_axes, parameter).empty();
  };
  const bool is_centred = right->zero == shift(*right);
  if (!is_centred || !is_shared(left->zero) || !is_shared(left->scale) || !is_shared(right->scale))
    return false;
  const Axes columns = used_by(nest.axes, right->levels);
  if (depends_on_sizes(extents_of(columns))) return false;
  const auto bytes = [&](const Quantized& own) {
    return cast(
        own.levels.type() == DType::u8 ? cast(own.levels, DType::i32) - shift(own) : own.levels,
        DType::i8);
  };
  const Expr offset = left->zero - shift(*left);
  const Expr correction = offset == constant(DType::i32, 0.0)
                              ? offset
                              : offset * builder.pack(right->centred(), columns, nest.reduce_axes);
  const DType type = nest.term.type();
  nest.term = cast(guarded(nest.domain, bytes(*left), cast(offset, DType::i8)), DType::i32) *
              cast(kept_inside(builder, bytes(*right)), DType::i32);
  nest.domain = {};
  nest.epilogue = nest.result(cast(Nest::reduced(DType::i32) - correction, type) *
                              (right->scale * left->scale));
  return true;
}

Operands grouped_operands(KernelBuilder& builder, const Problem& problem) {
  Product product = make_product(builder, problem);
  Nest& nest = product.nest;
  const Axis depth = nest.reduce_axes.size() == 1
                         ? nest.reduce_axes[0]
                         : nest.flatten_axes(Axes(nest.reduce_axes), "depth");
  const std::vector<Expr>& factors = nest.term->operands;
  return {nest,
          product.batch,
          {unwidened(factors.at(0)), product.row, depth},
          {unwidened(factors.at(1)), product.column, depth},
          choose_multiplier(*problem.hardware.device, factors),
          product.group};
}

Axes all_axes_of(const Matrix& matrix, const Axis& batch) {
  if (!uses(matrix.element, batch.name)) return {matrix.own, matrix.depth};
  return {batch, matrix.own, matrix.depth};
}

}  // namespace

Operands make_operands(KernelBuilder& builder, const Problem& problem) {
  if (problem.group.family == Family::grouped) return grouped_operands(builder, problem);
  const DeviceLimits& device = *problem.hardware.device;
  Nest nest = make_nest(builder, problem);
  const bool has_bytes =
      problem.hardware.narrow.integers != DotProducts::none && sum_bytes(builder, nest);
  const auto [batch, row, column] = nest.as_product();
  const Axis depth = nest.flatten_axes(Axes(nest.reduce_axes), "depth");
  const std::vector<Expr>& factors = nest.term->operands;
  const Expr left = has_bytes ? factors.at(0)->operands[0] : unwidened(factors.at(0));
  const Expr right = has_bytes ? factors.at(1)->operands[0] : unwidened(factors.at(1));
  Operands product{nest,
                   batch,
                   {guarded(nest.domain, left, constant(left.type(), 0.0)), row, depth},
                   {nest.domain.always() ? right : kept_inside(builder, right), column, depth},
                   has_bytes ? Multiplier{device.has_tensor_cores, DType::i8, true}
                             : choose_multiplier(device, factors)};
  // A GPU's threads should write side by side, and they lie along the columns.
  const auto writes_along = [&](const Axis& axis) {
    const Index& address = nest.target->indices[0];
    return address.substitute({{axis.name, 1}}) - address.substitute({{axis.name, 0}}) == 1;
  };
  if (!device.is_cpu && writes_along(row) && !writes_along(column))
    std::swap(product.left, product.right);
  return product;
}

bool Operands::can_pack(const KernelBuilder& builder, const Matrix& matrix) const {
  return builder.is_constant(matrix.element) && !matrix.depth.extent.reads_tables() &&
         !depends_on_sizes(extents_of(all_axes_of(matrix, batch)));
}

Matrix Operands::packed_if_constant(KernelBuilder& builder, const Matrix& matrix,
                                    TileForm form) const {
  if (!can_pack(builder, matrix)) return matrix;
  if (has_range_of_rows()) std::tie(form.own, form.depth) = kSmallBlock;
  Axes order = all_axes_of(matrix, batch);
  const Axis own{matrix.own.name, round_up(matrix.own.extent.value(), form.own)};
  const Axis depth{matrix.depth.name, round_up(matrix.depth.extent.value(), form.depth)};
  const Axes tiles{{"own_tile", own.extent / form.own}, {"depth_tile", depth.extent / form.depth}};
  const Axes within{{"own_place", form.own}, {"depth_place", form.depth}};
  order.resize(order.size() - 2);
  order.insert(order.end(), {tiles[0], tiles[1], within[form.depth_innermost ? 0 : 1],
                             within[form.depth_innermost ? 1 : 0]});
  const Indices place{(tiles[0].index() * form.own) + within[0].index(),
                      (tiles[1].index() * form.depth) + within[1].index()};
  const Expr padded =
      guarded(Predicate::below(place[0], matrix.own.extent) &
                  Predicate::below(place[1], matrix.depth.extent),
              substitute(cast(matrix.element, form.type), assign({own, depth}, place)),
              constant(form.type, 0.0));
  const Substitution parts = assign({tiles[0], tiles[1], within[0], within[1]},
                                    {own.index() / form.own, depth.index() / form.depth,
                                     own.index() % form.own, depth.index() % form.depth});
  return {substitute(builder.pack(padded, order), parts), own, depth};
}

}  // namespace sunward::simt
