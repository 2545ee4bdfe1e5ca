#include "sunward/compiler/schedule/product.h"

#include <algorithm>
#include <array>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/grouped_product.h"

namespace sunward {
namespace {

Product grouped_by_rows(Nest nest) {
  const Index lookup = group_of(nest.term->operands[1]).value();
  const auto [least, most] = lookup.range();
  const Axis batch{"batch", most - least + 1};
  const Expr panel = in_group(nest.term->operands[1], batch.index() + least);
  Axes rows = nest.axes;
  std::erase_if(rows, [&](const Axis& axis) { return uses(panel, axis.name); });
  nest.term = nest.term->operands[0] * panel;
  const Axis column = nest.flatten_axes(used_by(nest.axes, panel), "column");
  const Axis row = nest.flatten_axes(rows, "row");
  const Index group =
      lookup.substitute(assign(rows, unflatten(row.index(), extents_of(rows)))) - least;
  return {nest, batch, row, column, nest.term->operands[0], nest.term->operands[1], group};
}

/// The axes that the depth's span goes by are batches too.
Product grouped_by_depth(Nest nest) {
  std::array<Axes, 3> kinds;
  for (const Axis& axis : nest.axes) {
    const bool in_panel = uses(nest.term->operands[1], axis.name);
    const bool is_batch =
        nest.domain.uses(axis.name) || (in_panel && uses(nest.term->operands[0], axis.name));
    kinds.at(is_batch ? 0 : in_panel ? 2 : 1).push_back(axis);
  }
  const Axis batch = nest.flatten_axes(kinds[0], "batch");
  const Axis row = nest.flatten_axes(kinds[1], "row");
  const Axis column = nest.flatten_axes(kinds[2], "column");
  nest = nest.within_span();
  return {nest, batch, row, column, nest.term->operands[0], nest.term->operands[1]};
}

}  // namespace

Axes Product::with_batches(Axes grid) const {
  if (!group) grid.insert(grid.begin(), batch);
  return grid;
}

tile::Block Product::in_groups(const tile::Operation& multiply, const Index& first_row) const {
  if (!group) return {multiply};
  const auto group_at = [&](const Index& member) {
    return group->substitute({{row.name, first_row + member}});
  };
  const auto with_group_of = [&](const Index& member) {
    return map_expressions(multiply, [&](const Expr& expr) {
      return substitute(expr, {{batch.name, group_at(member)}});
    });
  };
  const Axis& members = multiply.axes[0].axis;
  Predicate is_even;
  for (int64_t member = 1; member < members.extent.value(); ++member) {
    const Index gap = group_at(member) - group_at(0);
    is_even = is_even & Predicate::at_least(gap, 0) & Predicate::at_least(0, gap);
  }
  tile::Operation uneven = with_group_of(members.index());
  uneven.prefetches.clear();
  if (is_even.always()) return {with_group_of(0)};
  return {tile::If{is_even, {with_group_of(0)}, {uneven}}};
}

Product make_product(KernelBuilder& builder, const Problem& problem) {
  Nest nest = make_nest(builder, problem);
  if (problem.group.family == Family::grouped)
    return nest.domain.always() ? grouped_by_rows(nest) : grouped_by_depth(nest);
  const auto [batch, row, column] = nest.as_product();
  nest.epilogue = builder.pack_scattered(nest.epilogue, {batch, row, column});
  const Expr broadcast = guarded(nest.domain, nest.term->operands[0], nest.identity());
  return {nest, batch, row, column, broadcast, nest.term->operands[1]};
}

bool can_pack(const KernelBuilder& builder, const Product& product) {
  return builder.is_constant(product.panel) &&
         !depends_on_sizes(extents_of(product.nest.reduce_axes));
}

Expr pack_each_load(KernelBuilder& builder, const Expr& formula, const Axes& order,
                    const Predicate& inside) {
  return replace_loads(formula, [&](const Expr& read) {
    const Expr stored = guarded(inside, read, constant(read.type(), 0.0));
    return uses(read, order.back().name) ? builder.pack(stored, used_by(order, stored)) : read;
  });
}

bool has_scattered_depth(const Hardware& hardware, const Product& product) {
  constexpr int64_t kFar = 256;
  constexpr int64_t kFewest = 32;
  const Axes& depth = product.nest.reduce_axes;
  return !hardware.ignores_caches && is_plain_load(product.broadcast) && depth.size() == 1 &&
         product.broadcast->indices[0].stride_of(depth[0].name) >= kFar &&
         std::min({largest(depth[0].extent), largest(product.column.extent),
                   largest(product.row.extent)}) >= kFewest;
}

}  // namespace sunward
