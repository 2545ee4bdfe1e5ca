#include "sunward/analysis/profile/instructions.h"

#include <unordered_set>

#include "sunward/compiler/lower/lower.h"
#include "sunward/core/tile/typical_task.h"

namespace sunward::profile {
namespace {

constexpr double kForLoop = 2;
constexpr double kForDivision = 6;
constexpr double kForTranscendental = 18;

/// A vector whose elements are not neighbours moves one at a time.
double for_access(const tile::Kernel& kernel, const Expr& element, const tile::TileAxes& axes) {
  const tile::Buffer& buffer = kernel.buffers[element->source];
  if (buffer.scope == tile::Scope::registers) return 0;
  if (axes.empty() || !uses(element, axes[0].axis.name)) return 1;
  const bool is_run = flatten(element->indices, buffer.shape).stride_of(axes[0].axis.name) == 1;
  return is_run ? 1 : 2 * static_cast<double>(largest(axes[0].axis.extent));
}

double for_arithmetic(const Expr& part) {
  if (part->kind != ExprNode::Kind::apply) return part->operands.empty() ? 0 : 1;
  if (part->is(Op::add) && part->operands[1]->is(Op::mul)) return 0;
  const CostClass cost = info(part->op).cost;
  return cost == CostClass::simple   ? 1
         : cost == CostClass::divide ? kForDivision
                                     : kForTranscendental;
}

double for_block(const tile::Kernel& kernel, const tile::Block& block) {
  double count = kForLoop;
  std::unordered_set<Expr, ExprHash> loaded;
  for (const tile::Statement& statement : block) {
    const auto* operation = std::get_if<tile::Operation>(&statement);
    if (operation == nullptr) continue;
    count += for_access(kernel, operation->target, operation->axes);
    for (const Expr& part : post_order(operation->value)) {
      if (!part->is_load()) count += for_arithmetic(part);
      if (part->is_load() && loaded.insert(part).second)
        count += for_access(kernel, part, operation->axes);
    }
  }
  return count;
}

}  // namespace

double estimate_instructions(const tile::Kernel& scheduled, int64_t lanes,
                             const Substitution& sizes) {
  const tile::Kernel kernel = tile::lower_for_cpu(scheduled, lanes);
  double each = 0;
  tile::follow_typical_task(kernel, sizes, [&](const tile::Block& block, double times) {
    each += times * for_block(kernel, block);
  });
  return each * static_cast<double>(kernel.task_count().substitute(sizes).value());
}

}  // namespace sunward::profile
