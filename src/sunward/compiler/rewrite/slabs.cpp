#include "sunward/compiler/rewrite/slabs.h"

#include <algorithm>
#include <ranges>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/core/base/integers.h"

namespace sunward {
namespace {

/// Only where the start is a constant.
Span clamped(const Span& span, int64_t extent) {
  if (!span.start.is_constant()) return span;
  const int64_t begin = std::clamp<int64_t>(span.start.value(), 0, extent);
  return {begin, std::clamp(span.start.value() + span.size, begin, extent) - begin};
}

std::optional<Span> hull(const Span& a, const Span& b) {
  const Index apart = b.start - a.start;
  if (!apart.is_constant()) return std::nullopt;
  const int64_t first = std::min<int64_t>(apart.value(), 0);
  return Span{a.start + first, std::max(a.size, apart.value() + b.size) - first};
}

/// The node for just this box of its output, with axes that count from the box's corner.
Node within(const Node& node, const Box& box) {
  Axes axes = node.axes;
  Substitution position;
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    axes[dim].extent = box[dim].size;
    position[axes[dim].name] = box[dim].start + axes[dim].index();
  }
  Node part = substitute(node, position);
  part.axes = axes;
  return part;
}

Expr from_corner(const Expr& read, const Box& box) {
  ExprNode moved = *read;
  for (size_t dim = 0; dim < box.size(); ++dim)
    moved.indices[dim] = moved.indices[dim] - box[dim].start;
  return rebuild(std::move(moved));
}

void place_in_whole(Layout& layout, const Shape& whole, const Box& box) {
  if (!layout.whole) layout.whole = {whole, Indices(whole.size())};
  for (size_t dim = 0; dim < box.size(); ++dim)
    layout.whole->corner[dim] = layout.whole->corner[dim] + box[dim].start;
}

}  // namespace

SlabCut::SlabCut(const Plan& plan, TensorId last, size_t dim, int64_t size,
                 const std::string& variable)
    : plan_(plan), slab_{variable, ceil_quotient(plan.graph.tensor(last).shape[dim], size)} {
  Box box;
  for (const Size& extent : plan.graph.tensor(last).shape) box.push_back({0, extent.value()});
  box[dim] = {number() * size, size};
  boxes_[last] = box;
}

bool SlabCut::take(const Node& node, bool leaves) {
  std::optional<Box>& box = boxes_[node.output];
  if (box && leaves) box = share_of(node.output, *box);
  if (!box || !(node.is_map() || node.reduce() != nullptr)) return false;
  for (const Expr& read : loads_in(within(node, *box).body)) require(read);
  taken_.push_back(&node);
  if (leaves) leaving_.insert(node.output);
  return true;
}

/// A box around `needed` whose copies cover the tensor once.
std::optional<Box> SlabCut::share_of(TensorId id, const Box& needed) const {
  const auto moves = [&](const Span& span) { return span.start.uses(slab_.name); };
  if (std::ranges::count_if(needed, moves) != 1) return std::nullopt;
  Box share;
  for (const Span& span : needed) {
    const int64_t extent = plan_.graph.tensor(id).shape[share.size()].value();
    const int64_t step = span.start.stride_of(slab_.name).value_or(0);
    const int64_t offset = span.start.constant_term();
    if (moves(span) && (offset < 0 || offset + span.size > step ||
                        ceil_div(extent, step) != slab_.extent.value())) {
      return std::nullopt;
    }
    share.push_back(moves(span) ? Span{number() * step, step} : Span{0, extent});
  }
  return share;
}

void SlabCut::require(const Expr& read) {
  const Shape& shape = plan_.graph.tensor(read->source).shape;
  const auto [entry, is_first] = boxes_.try_emplace(read->source, Box(shape.size()));
  std::optional<Box>& box = entry->second;
  if (!read->operands.empty() || depends_on_sizes(shape)) box.reset();
  for (size_t dim = 0; box && dim < shape.size(); ++dim) {
    const Index start = read->indices[dim].lowest();
    const Index size = read->indices[dim].highest() - start + 1;
    const Index step = start.stride_of(slab_.name).value_or(0);
    std::optional<Span> span;
    if (size.is_constant() && (start - (step * number())).is_constant()) {
      span = clamped({start, size.value()}, shape[dim].value());
      if (!is_first) span = hull(*span, (*box)[dim]);
    }
    if (span) {
      (*box)[dim] = *span;
    } else {
      box.reset();
    }
  }
}

int64_t SlabCut::volume(TensorId id) const {
  int64_t volume = 1;
  for (const Span& span : boxes_.at(id).value()) volume *= span.size;
  return volume;
}

Range SlabCut::interior() const {
  const auto is_inside = [&](int64_t which) {
    return std::ranges::all_of(taken_, [&](const Node* node) {
      const auto fits = [&](const Span& span, const Axis& axis) {
        const int64_t start = span.start.substitute({{slab_.name, which}}).value();
        return start >= 0 && start + span.size <= axis.extent.value();
      };
      return std::ranges::equal(*boxes_.at(node->output), node->axes, fits);
    });
  };
  Range slabs{0, slab_.extent.value() - 1};
  while (slabs.min <= slabs.max && !is_inside(slabs.min)) ++slabs.min;
  while (slabs.min <= slabs.max && !is_inside(slabs.max)) --slabs.max;
  return slabs;
}

Plan SlabCut::plan_for(Range slabs) const {
  const Graph& graph = plan_.graph;
  const Index which = slabs.min == slabs.max ? slabs.min : Index::symbol(slab_.name, slabs);
  Plan part{{.tensors = graph.tensors,
             .inputs = graph.inputs,
             .outputs = {leaving_.begin(), leaving_.end()},
             .layers = graph.layers,
             .symbols = graph.symbols},
            plan_.layouts};
  std::map<TensorId, Box> boxes;
  for (const Node* node : taken_ | std::views::reverse) {
    const TensorId id = node->output;
    Box box = *boxes_.at(id);
    for (size_t dim = 0; dim < box.size(); ++dim) {
      box[dim].start = box[dim].start.substitute({{slab_.name, which}});
      box[dim] = clamped(box[dim], node->axes[dim].extent.value());
    }
    Node own = within(*node, box);
    own.body = replace_loads(own.body, [&](const Expr& read) {
      return boxes.contains(read->source) ? from_corner(read, boxes.at(read->source)) : read;
    });
    if (leaving_.contains(id)) place_in_whole(part.layouts[id], graph.tensor(id).shape, box);
    part.graph.tensors[id].shape = extents_of(own.axes);
    part.graph.nodes.push_back(std::move(own));
    boxes[id] = std::move(box);
  }
  part.graph = drop_empty_work(std::move(part.graph));
  return part;
}

}  // namespace sunward
