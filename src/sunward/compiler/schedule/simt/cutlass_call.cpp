// Products that CUTLASS does: those of a `.gemm` file, and a model's where tuning chooses it. The
// schedule has `cutlass=1` and a gemm::Tiling. The tile kernel only says what is computed.

#include "sunward/compiler/schedule/simt/cutlass_call.h"

#include <algorithm>

#include "sunward/compiler/gemm/choose_tiling.h"
#include "sunward/compiler/gemm/description.h"
#include "sunward/compiler/gemm/product_rules.h"
#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/kernel_builder.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/library_call.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/error.h"

namespace sunward::simt {
namespace {

Schedule schedule_of(const gemm::Tiling& tiling) {
  return {{{"cutlass", 1},
           {"rows", tiling.rows},
           {"columns", tiling.columns},
           {"depth", tiling.depth},
           {"cluster_rows", tiling.cluster_rows},
           {"cluster_columns", tiling.cluster_columns},
           {"stages", tiling.stages},
           {"style", static_cast<int64_t>(tiling.style)}}};
}

gemm::Tiling tiling_of(const Schedule& schedule) {
  return {schedule["rows"],
          schedule["columns"],
          schedule["depth"],
          schedule["cluster_rows"],
          schedule["cluster_columns"],
          schedule["stages"],
          static_cast<gemm::Style>(schedule["style"])};
}

/// Finds a gemm::Product in a plain product's kernel.
class ProductFinder {
 public:
  explicit ProductFinder(const PlainProduct& plain) : plain_(plain) {}

  std::optional<tile::LibraryGemm> find(const DeviceLimits& device, const gemm::Tiling& tiling) {
    product_.architecture =
        device.cutlass_capability == 90 ? gemm::Architecture::sm_90a : gemm::Architecture::sm_80;
    product_.tiling = tiling;
    if (!find_operands(device) || !find_epilogue() || objection_to(product_)) return std::nullopt;
    call_.cutlass = std::make_shared<gemm::Product>(product_);
    return call_;
  }

 private:
  bool find_operands(const DeviceLimits& device) {
    const auto& [scheduled, batch, row, column, depth, left, right, sum, result, target] = plain_;
    const DType type = left.type();
    product_.parts = batch.extent.value();
    product_.operation = product_.parts > 1 ? gemm::Operation::batched_gemm : gemm::Operation::gemm;
    product_.rows = row.extent.value();
    product_.columns = column.extent.value();
    product_.depth = depth.extent.value();
    product_.operand_type = type;
    product_.result_type = target.type();
    product_.left_is_transposed = !lies_as(left, type, {batch, row, depth});
    product_.right_is_transposed = !lies_as(right, type, {batch, depth, column});
    call_ = {.left = left->source, .right = right->source, .output = target->source};
    return (type == DType::f16 || type == DType::bf16 ||
            (type == DType::f32 && device.allows_tf32)) &&
           lies_as(target, target.type(), {batch, row, column}) &&
           (!product_.left_is_transposed || lies_as(left, type, {batch, depth, row})) &&
           (!product_.right_is_transposed || lies_as(right, type, {batch, column, depth}));
  }

  bool add_extra(const Expr& read) {
    Axes axes;
    const auto moves_along = [&](const Axis& axis) {
      if (uses(read, axis.name)) axes.push_back(axis);
      return uses(read, axis.name);
    };
    product_.extras.push_back({read.type(), moves_along(plain_.batch), moves_along(plain_.row),
                               moves_along(plain_.column)});
    call_.extras.push_back(read->source);
    return lies_as(read, read.type(), axes);
  }

  bool find_epilogue() {
    std::vector<Expr> sources{plain_.sum};
    for (const Expr& part : post_order(plain_.result)) {
      if (part->kind == ExprNode::Kind::index || part->kind == ExprNode::Kind::test) return false;
      if (!part->is_load() || part == plain_.sum) continue;
      if (!add_extra(part)) return false;
      sources.push_back(part);
    }
    product_.epilogue = replace_loads(plain_.result, [&](const Expr& read) {
      return load(static_cast<SourceId>(std::ranges::find(sources, read) - sources.begin()),
                  read.type(), {});
    });
    return true;
  }

  const PlainProduct& plain_;
  gemm::Product product_;
  tile::LibraryGemm call_;
};

/// Computes a stage whole: in local memory, unless it is the kernel's result.
void write_stage(KernelBuilder& builder, tile::Block& body, const Node& node, bool is_result) {
  if (!is_result) {
    const tile::BufferId buffer =
        builder.allocate(body, node.is_map() ? "group" : "sums", node.body.type(),
                         extents_of(node.axes), tile::Scope::local);
    builder.place(node.output,
                  [&builder, buffer](const Indices& at) { return builder.at(buffer, at); });
  }
  tile::Operation operation{.axes = serial(node.axes),
                            .target = builder.output_of(node),
                            .value = builder.bind(node.body)};
  if (const Reduce* reduce = node.reduce()) {
    body.emplace_back(tile::Operation{.axes = operation.axes,
                                      .target = operation.target,
                                      .value = constant(node.body.type(), 0.0)});
    operation.reduce_axes = serial(reduce->axes);
    operation.reducer = reduce->reducer;
    operation.domain = reduce->domain;
  }
  body.emplace_back(std::move(operation));
}

ScheduledKernel build_described(const Problem& problem, const Schedule& /*schedule*/) {
  const Group& group = problem.group;
  KernelBuilder builder(problem);
  tile::Block body;
  for (const Stage& stage : group.stages)
    write_stage(builder, body, stage.node, stage.node.output == group.outputs[0]);
  ScheduledKernel scheduled = builder.finish({}, body);
  // CUTLASS takes whole tensors, even where a strided convolution skips their first pixels.
  for (Argument& argument : scheduled.arguments) argument.offset = 0;
  const auto position_of = [&](TensorId id) -> int64_t {
    const auto found = std::ranges::find(scheduled.arguments, id, &Argument::tensor);
    if (found == scheduled.arguments.end())
      throw InputError("a product never reads {}; change its strides or its epilogue",
                       quote(problem.plan.graph.tensor(id).name));
    return found - scheduled.arguments.begin();
  };
  const gemm::Call& call = *group.described;
  scheduled.library = {.left = position_of(call.left),
                       .right = position_of(call.right),
                       .output = position_of(group.outputs[0]),
                       .cutlass = {group.described, &call.product}};
  for (const TensorId id : call.extras) scheduled.library->extras.push_back(position_of(id));
  return scheduled;
}

}  // namespace

bool suits_cutlass(const Problem& problem) {
  if (problem.group.family != Family::contraction || problem.group.described) return false;
  const std::optional<PlainProduct> plain = plain_product(problem);
  return plain && ProductFinder(*plain).find(*problem.hardware.device, {});
}

std::vector<Schedule> cutlass_schedules(const Problem& problem) {
  const DeviceLimits& device = *problem.hardware.device;
  const auto plain = device.cutlass_capability != 0 ? plain_product(problem) : std::nullopt;
  const auto call = plain ? ProductFinder(*plain).find(device, {}) : std::nullopt;
  if (!call) return {};
  std::vector<Schedule> found;
  for (const gemm::Tiling& tiling :
       promising_tilings(*call->cutlass, device.units, device.shared_bytes))
    found.push_back(schedule_of(tiling));
  return found;
}

ScheduledKernel as_cutlass_call(const Problem& problem, const Schedule& schedule) {
  PlainProduct plain = plain_product(problem).value();
  plain.scheduled.library =
      ProductFinder(plain).find(*problem.hardware.device, tiling_of(schedule)).value();
  return plain.scheduled;
}

FamilySchedules described::schedules() {
  return {
      [](const Problem& problem) { return schedule_of(problem.group.described->product.tiling); },
      [](const Problem&, const Schedule&) { return std::vector<Schedule>(); }, build_described};
}

}  // namespace sunward::simt
