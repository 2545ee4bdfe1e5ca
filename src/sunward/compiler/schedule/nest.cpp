#include "sunward/compiler/schedule/nest.h"

#include <algorithm>
#include <array>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/core/graph/tables.h"
#include "sunward/core/tile/transposing.h"

namespace sunward {
namespace {

/// Stands for the reduced value in an epilogue.
constexpr SourceId kReduced = -1;

/// Tidies the axes of a nest. Two addresses say how the parallel and the reduce axes should nest.
class Normaliser {
 public:
  Normaliser(const Hardware& hardware, Nest nest, Index parallel_order, Index reduce_order)
      : can_shuffle_(!hardware.device && !hardware.scalable),
        nest_(std::move(nest)),
        orders_{std::move(parallel_order), std::move(reduce_order)} {}

  Nest run() && {
    split();
    arrange(nest_.axes, 0);
    arrange(nest_.reduce_axes, 1);
    return std::move(nest_);
  }

 private:
  Indices all_indices() const {
    Indices all = nest_.domain.non_negatives();
    for (const Expr& expr : {nest_.term, nest_.target, nest_.epilogue}) {
      std::ranges::copy(indices_in(expr), std::back_inserter(all));
    }
    return all;
  }

  void substitute(const Substitution& values) {
    nest_ = nest_.substitute(values);
    orders_ = sunward::substitute(orders_, values);
  }

  /// Whether vectors along the whole axis only repeat elements, as in upsampling, or are
  /// transposed. Split, the axis would end in a part that is too short for them.
  bool is_better_whole(const AxisSplit& split) const {
    const std::string& name = split.whole.name;
    if (!can_shuffle_ || (split.inner.extent != 2 && split.inner.extent != 4)) return false;
    const auto step = [&](const Index& index, const Axis& part) {
      return index.substitute(split.substitution()).stride_of(part.name).value_or(-1);
    };
    const auto is_close = [&](const Expr& read) {
      if (read->indices.size() != 1 || read.type() != DType::f32) return false;
      const int64_t outer = step(read->indices[0], split.outer);
      const int64_t inner = step(read->indices[0], split.inner);
      return inner == 0 ? outer == 0 || outer == 1 : inner == 1 && outer == split.inner.extent;
    };
    const auto is_transposed = [&](const Expr& read) {
      return nest_.reduce_axes.empty() && read->indices.size() == 1 && read.type() == DType::f32 &&
             tile::transposing_offsets(read->indices[0], split.whole) &&
             std::ranges::any_of(nest_.axes, [&](const Axis& axis) {
               return read->indices[0].stride_of(axis.name) == 1;
             });
    };
    const auto suits = [&](const Expr& read) { return is_close(read) || is_transposed(read); };
    const bool is_innermost =
        nest_.axes.empty() ? step(orders_[1], split.outer) == 1 : orders_[0].stride_of(name) == 1;
    const bool is_product = !nest_.reduce_axes.empty() && nest_.term->is(Op::mul);
    return is_innermost && !is_product && std::ranges::all_of(loads_in(nest_.term), suits);
  }

  void split() {
    for (Axes* axes : {&nest_.axes, &nest_.reduce_axes}) {
      for (Axes open = *axes; const auto found = find_split(open, all_indices());) {
        if (is_better_whole(*found)) {
          std::erase(open, found->whole);
          continue;
        }
        substitute(found->substitution());
        found->apply(*axes);
        found->apply(open);
      }
    }
  }

  void arrange(Axes& axes, size_t order) {
    std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
    std::ranges::stable_sort(axes, std::greater{},
                             [&](const Axis& axis) { return mean_stride(orders_[order], axis); });
    for (size_t inner = axes.size(); inner-- > 1;) {
      if (!continues(axes[inner - 1], axes[inner])) continue;
      const Axis merged{axes[inner].name, axes[inner - 1].extent * axes[inner].extent};
      substitute({{axes[inner - 1].name, 0}, {merged.name, merged.index()}});
      axes[inner - 1] = merged;
      axes.erase(axes.begin() + static_cast<int64_t>(inner));
    }
  }

  /// Whether, in every index, a step of `outer` is just all the steps of `inner`.
  bool continues(const Axis& outer, const Axis& inner) const {
    return std::ranges::all_of(all_indices(), [&](const Index& index) {
      const auto step = index.step_of(inner.name);
      return step && index.step_of(outer.name) == *step * inner.extent;
    });
  }

  bool can_shuffle_;
  Nest nest_;
  Indices orders_;
};

/// With `epilogue` just the reduced value, and no target yet.
Nest nest_of(KernelBuilder& builder, const Graph& graph, const Node& node, bool as_product) {
  Nest nest{.axes = node.axes, .term = builder.bind(node.body)};
  if (const Reduce* reduce = node.reduce()) {
    nest.reduce_axes = reduce->axes;
    nest.reducer = reduce->reducer;
    nest.domain = reduce->domain;
    // Widened first, the factors of a sum can be fused with it.
    const bool is_product = nest.reducer == Reducer::sum && nest.term->is(Op::mul);
    nest.term = is_product ? widened(nest.term->operands[0]) * widened(nest.term->operands[1])
                           : widened(nest.term);
  }
  if (const auto product = as_product ? find_contraction(graph, node) : std::nullopt) {
    nest.term = widened(builder.bind(product->broadcast)) * widened(builder.bind(product->panel));
  }
  nest.epilogue = cast(Nest::reduced(nest.term.type()), node.body.type());
  return nest;
}

/// The address that the reduce axes should walk in order.
Index streamed_address(const Plan& plan, Node node, bool as_product) {
  if (const auto product = as_product ? find_contraction(plan.graph, node) : std::nullopt) {
    node.body = product->broadcast;
  }
  const auto read = main_load(plan.graph, node);
  return read ? address_of(plan.graph, plan.layouts, *read) : 0;
}

Index own_address(const Plan& plan, const Node& node) {
  return address_of(plan.graph, plan.layouts, plan.graph.at(node.output, indices_of(node.axes)));
}

}  // namespace

Expr Nest::reduced(DType type) { return load(kReduced, type, {}); }

Expr Nest::result(const Expr& reduced) const {
  return replace_loads(epilogue,
                       [&](const Expr& read) { return read->source == kReduced ? reduced : read; });
}

Nest Nest::substitute(const Substitution& values) const {
  Nest changed = *this;
  changed.domain = domain.substitute(values);
  for (Expr* expr : {&changed.term, &changed.target, &changed.epilogue}) {
    *expr = sunward::substitute(*expr, values);
  }
  return changed;
}

Nest Nest::within_span() const {
  if (!domain.reads_tables() || reduce_axes.size() != 1) return *this;
  const std::optional<LiveSpan> span = span_of(reduce_axes[0], domain);
  if (!span) return *this;
  const Axis live{reduce_axes[0].name, max(span->end - span->begin, 0)};
  Nest limited = substitute({{live.name, span->begin + live.index()}});
  limited.reduce_axes = {live};
  limited.domain = {};
  return limited;
}

Axis Nest::flatten_axes(const Axes& joined, const std::string& name) {
  const Axis flat{name, product(extents_of(joined))};
  *this = substitute(assign(joined, unflatten(flat.index(), extents_of(joined))));
  return flat;
}

std::array<Axis, 3> Nest::as_product() {
  Axes batch;
  Axes rows;
  Axes columns;
  for (const Axis& axis : axes) {
    const bool shared = uses(term->operands.at(0), axis.name);
    if (uses(term->operands.at(1), axis.name)) {
      (shared ? batch : columns).push_back(axis);
    } else {
      rows.push_back(axis);
    }
  }
  // Rows that lie side by side in the operand should share a tile, and so its cache lines.
  const Expr& broadcast = term->operands[0];
  if (is_plain_load(unwidened(broadcast))) {
    std::ranges::stable_partition(rows, [&](const Axis& axis) {
      return unwidened(broadcast)->indices[0].stride_of(axis.name) != 1;
    });
  }
  return {flatten_axes(batch, "batch"), flatten_axes(rows, "row"), flatten_axes(columns, "column")};
}

void Nest::pack_scattered(KernelBuilder& builder) {
  if (axes.empty()) return;
  Axes loops = axes;
  loops.insert(loops.end() - 1, reduce_axes.begin(), reduce_axes.end());
  term = builder.pack_scattered(term, loops);
  epilogue = builder.pack_scattered(epilogue, axes);
}

Nest make_plain_nest(KernelBuilder& builder, const Problem& problem) {
  const Plan& plan = problem.plan;
  const Node& node = problem.group.stages[0].node;
  Nest nest = nest_of(builder, plan.graph, node, problem.group.family != Family::window);
  if (problem.group.stages.size() == 1) {
    nest.target = builder.output_of(node);
  } else {
    const Node& map = problem.group.stages[1].node;
    const Substitution position = assign(
        map.axes, invert_access(plan.graph, map, node.output, indices_of(node.axes)).value());
    builder.place(node.output, [reduced = nest.epilogue](const Indices&) { return reduced; });
    nest.epilogue = substitute(builder.bind(map.body), position);
    nest.target = substitute(builder.output_of(map), position);
  }
  return nest;
}

Nest make_nest(KernelBuilder& builder, const Problem& problem) {
  const Node& node = problem.group.stages[0].node;
  return Normaliser(problem.hardware, make_plain_nest(builder, problem),
                    own_address(problem.plan, node),
                    streamed_address(problem.plan, node, problem.group.family != Family::window))
      .run();
}

Nest make_nest(KernelBuilder& builder, const Problem& problem, const Stage& stage,
               const Index& row) {
  const Plan& plan = problem.plan;
  Nest nest = nest_of(builder, plan.graph, stage.node, /*as_product=*/true);
  nest.target = builder.output_of(stage.node);
  Axes row_axes;
  for (const size_t dim : stage.row_dims) {
    row_axes.push_back(stage.node.axes[dim]);
    std::erase(nest.axes, row_axes.back());
  }
  return Normaliser(problem.hardware,
                    nest.substitute(assign(row_axes, unflatten(row, extents_of(row_axes)))),
                    own_address(plan, stage.node),
                    streamed_address(plan, stage.node, /*as_product=*/true))
      .run();
}

int64_t operation_count(const Expr& expr) {
  int64_t count = 0;
  for (const Expr& part : post_order(expr)) {
    if (part->kind == ExprNode::Kind::constant) continue;
    const CostClass cost =
        part->kind == ExprNode::Kind::apply ? info(part->op).cost : CostClass::simple;
    count += std::array{1, 6, 16}.at(static_cast<size_t>(cost));
  }
  return count;
}

}  // namespace sunward
