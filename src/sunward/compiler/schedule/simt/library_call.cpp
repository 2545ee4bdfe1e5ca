#include "sunward/compiler/schedule/simt/library_call.h"

#include <fmt/core.h>

#include "sunward/compiler/gemm/product.h"
#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/tile/printer.h"

namespace sunward::simt {
namespace {

std::optional<tile::LibraryGemm> read_gemm(const PlainProduct& plain) {
  const auto& [scheduled, batch, row, column, depth, left, right, sum, whole, target] = plain;
  const DType type = target.type();
  tile::LibraryGemm gemm{.type = type,
                         .rows = row.extent.value(),
                         .columns = column.extent.value(),
                         .depth = depth.extent.value(),
                         .left_is_transposed = !lies_as(left, type, {row, depth}),
                         .right_is_transposed = !lies_as(right, type, {depth, column}),
                         .left = left->source,
                         .right = right->source,
                         .output = target->source};
  // A short float's bias is added before the sum is rounded, or else after.
  const bool rounds_last = whole->kind == ExprNode::Kind::cast;
  const Expr total = rounds_last ? whole->operands[0] : whole;
  Expr result = whole;
  if (total->is(Op::add) && lies_as(unwidened(total->operands[1]), type, {column})) {
    gemm.bias = unwidened(total->operands[1])->source;
    result = rounds_last ? cast(total->operands[0], type) : total->operands[0];
  }
  const bool is_plain = (type == DType::f32 || type == DType::f16 || type == DType::bf16) &&
                        result == cast(sum, type) && lies_as(target, type, {row, column}) &&
                        (!gemm.left_is_transposed || lies_as(left, type, {depth, row})) &&
                        (!gemm.right_is_transposed || lies_as(right, type, {column, depth}));
  return is_plain ? std::optional(gemm) : std::nullopt;
}

}  // namespace

bool lies_as(const Expr& element, DType type, const Axes& axes) {
  return is_plain_load(element) && element.type() == type &&
         element->indices[0] == flatten(indices_of(axes), extents_of(axes));
}

std::optional<PlainProduct> plain_product(const Problem& problem) {
  KernelBuilder builder(problem);
  Nest nest = make_nest(builder, problem);
  const auto [batch, row, column] = nest.as_product();
  const Axis depth = nest.flatten_axes(Axes(nest.reduce_axes), "depth");
  if (!nest.domain.always() || depends_on_sizes(extents_of({batch, row, column, depth})))
    return std::nullopt;
  tile::Block body;
  const Expr sum =
      builder.at(builder.allocate(body, "sum", nest.term.type(), {1}, tile::Scope::registers), {0});
  tile::append(body, {tile::store(sum, nest.identity()),
                      tile::Operation{.reduce_axes = serial({depth}),
                                      .reducer = Reducer::sum,
                                      .target = sum,
                                      .value = nest.term},
                      tile::store(nest.target, nest.result(sum))});
  // Finishing numbers the buffers anew, so the parts are read back from the kernel.
  const ScheduledKernel scheduled =
      builder.finish(batch.extent == 1 ? Axes{row, column} : Axes{batch, row, column}, body);
  const auto& multiply = std::get<tile::Operation>(scheduled.kernel.body.end()[-2]);
  const auto& write = std::get<tile::Operation>(scheduled.kernel.body.back());
  const std::vector<Expr>& factors = multiply.value->operands;
  return PlainProduct{scheduled,
                      batch,
                      row,
                      column,
                      depth,
                      unwidened(factors[0]),
                      unwidened(factors[1]),
                      multiply.target,
                      write.value,
                      write.target};
}

std::optional<ScheduledKernel> as_library_call(const Problem& problem) {
  const std::optional<PlainProduct> plain = plain_product(problem);
  if (!plain || plain->batch.extent != 1) return std::nullopt;
  ScheduledKernel scheduled = plain->scheduled;
  scheduled.library = read_gemm(*plain);
  if (!scheduled.library) return std::nullopt;
  scheduled.library->allows_tf32 =
      problem.hardware.device->allows_tf32 && scheduled.library->type == DType::f32;
  return scheduled;
}

std::string text_of(const ScheduledKernel& scheduled) {
  const std::string text = tile::print_kernel(scheduled.kernel);
  if (!scheduled.library || !scheduled.library->cutlass) return text;
  const gemm::Product& product = *scheduled.library->cutlass;
  return fmt::format("{}# CUTLASS does this as a {} for {}: {}\n", text, name_of(product.operation),
                     name_of(product.architecture), product.tiling.text());
}

}  // namespace sunward::simt
