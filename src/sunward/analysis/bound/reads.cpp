#include "sunward/analysis/bound/reads.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "sunward/core/graph/interpreter.h"
#include "sunward/error.h"

namespace sunward::bound {
namespace {

constexpr int64_t kMostPaths = 100'000;
constexpr int64_t kMostKnownPositions = int64_t{1} << 16;

int64_t point_count(const Axes& axes) { return element_count(to_dims(extents_of(axes))); }

int64_t most_replaced(const Node& scatter) {
  return std::get<Scatter>(scatter.kind).combine ? 0 : point_count(scatter.axes);
}

}  // namespace

/// A load at all points of some axes that meet its guard and a domain.
struct ReadFinder::Access {
  Expr load;
  Axes axes;
  Predicate domain;
  bool data_decides = false;  ///< It stands for an indirect load of a view, at position 0.
  int64_t replaced = 0;       ///< Scatters may have written over this many of the elements.
};

std::vector<Read> ReadFinder::reads_of(const Node& node) {
  std::vector<Access> accesses;
  const Predicate domain = node.reduce() != nullptr ? node.reduce()->domain : Predicate();
  for (const Expr& expression : node.expressions()) {
    for (const Expr& load : live_loads(expression))
      accesses.push_back({load, node.all_axes(), domain});
  }
  std::vector<Read> reads = follow(std::move(accesses));

  if (const auto* scatter = std::get_if<Scatter>(&node.kind))
    std::ranges::move(reads_of_base(node, *scatter), std::back_inserter(reads));
  return reads;
}

std::vector<Read> ReadFinder::reads_of_base(const Node& node, const Scatter& scatter) {
  const auto written = in_place_.find(node.output);
  if (written != in_place_.end() && !scatter.combine) return {};
  const Graph& graph = roles_->graph();
  const Axes all = make_axes("i", graph.tensor(scatter.base).shape);
  std::vector<Read> reads = follow({{.load = graph.at(scatter.base, indices_of(all)),
                                     .axes = all,
                                     .replaced = most_replaced(node)}});
  for (Read& read : reads) {
    if (written != in_place_.end())
      read.footprint = {std::min(read.footprint.count, written->second)};
  }
  return reads;
}

int64_t ReadFinder::put_in_place(TensorId scatter) {
  const Node& node = *roles_->producer(scatter);
  Indices indices;
  std::vector<size_t> indirect_dims;
  std::vector<Expr> positions;
  for (const Expr& position : std::get<Scatter>(node.kind).position) {
    const bool is_index = position->kind == ExprNode::Kind::index;
    indices.push_back(is_index ? position->indices[0] : Index(0));
    if (is_index || position->kind == ExprNode::Kind::constant) continue;
    indirect_dims.push_back(indices.size() - 1);
    positions.push_back(position);
  }
  const Expr places = indirect_load(scatter, node.body.type(), indices, indirect_dims, positions);
  return in_place_[scatter] = footprint({places, node.axes}).count;
}

std::vector<Read> ReadFinder::follow(std::vector<Access> pending) {
  std::vector<Read> reads;
  std::set<TensorId> read_whole;
  for (int64_t paths = 0; !pending.empty(); ++paths) {
    if (paths > kMostPaths) throw InputError("it reads through over {} views", kMostPaths);
    const Access access = std::move(pending.back());
    pending.pop_back();
    const TensorId id = access.load->source;
    if (read_whole.contains(id)) continue;
    Footprint touched = footprint(access);
    if (touched.count == 0) continue;
    const bool whole = touched.count == product(roles_->graph().tensor(id).shape).value();
    if (whole && access.replaced == 0) read_whole.insert(id);

    if (const auto written = in_place_.find(id); written != in_place_.end()) {
      reads.push_back({id, {std::min(touched.count, written->second)}});
      ExprNode in_base = *access.load;
      in_base.source = std::get<Scatter>(roles_->producer(id)->kind).base;
      pending.push_back(access);
      pending.back().load = Expr(std::move(in_base));
      pending.back().replaced += most_replaced(*roles_->producer(id));
    } else if (!roles_->is_view(id)) {
      if (access.replaced > 0) touched = {std::max<int64_t>(touched.count - access.replaced, 0)};
      reads.push_back({id, std::move(touched)});
    } else if (whole) {  // The view's own indices are simpler than the two composed.
      const Node& view = *roles_->producer(id);
      for (const Expr& load : live_loads(view.body))
        pending.push_back({.load = load, .axes = view.axes, .replaced = access.replaced});
    } else {
      const bool data_decides = access.data_decides || !access.load->operands.empty();
      for (const Expr& load : roles_->loads_behind(access.load)) {
        pending.push_back({load, access.axes, access.domain, data_decides, access.replaced});
      }
    }
  }
  return reads;
}

Footprint ReadFinder::footprint(const Access& access) {
  const ExprNode& load = *access.load;
  // An indirect index is 0 in `indices`, which counts the least: every position the same.
  Footprint result =
      footprint_of(to_dims(roles_->graph().tensor(load.source).shape), load.indices, access.axes,
                   (load.guard & access.domain).non_negatives(), *counter_);
  const bool is_placed = load.operands.empty() || place_known_positions(access, result);
  if (!is_placed || access.data_decides) result.factors.reset();
  return result;
}

/// Corrects the footprint of a gather whose positions are constants, with axes of their own.
bool ReadFinder::place_known_positions(const Access& access, Footprint& footprint) try {
  const ExprNode& load = *access.load;
  if (load.operands.size() != 1 || footprint.count == 0 || !footprint.factors) return false;
  const Expr& position = load.operands[0];
  const auto is_known = [&](const Expr& part) { return roles_->is_constant(part->source); };
  if (!std::ranges::all_of(loads_in(position), is_known)) return false;

  Axes own = access.axes;
  std::erase_if(own, [&](const Axis& axis) { return !uses(position, axis.name); });
  const auto is_shared = [&](const Axis& axis) {
    return load.guard.uses(axis.name) || access.domain.uses(axis.name) ||
           std::ranges::any_of(load.indices, [&](const Index& i) { return i.uses(axis.name); });
  };
  if (std::ranges::any_of(own, is_shared) || point_count(own) > kMostKnownPositions) return false;

  const size_t dim = load.indirect_dims[0];
  const Dims dims = to_dims(roles_->graph().tensor(load.source).shape);
  Progressions offsets{.step = std::max<int64_t>(row_major_strides(dims)[dim], 1)};
  for (const Scalar value : evaluate(own, position)) {
    if (value.integer < 0 || value.integer >= dims[dim]) return false;
    offsets.runs.push_back({value.integer * offsets.step, value.integer * offsets.step});
  }
  offsets.normalize();
  footprint.count *= offsets.count();
  for (Footprint::Factor& factor : *footprint.factors) {
    if (factor.dims == uint64_t{1} << dim) factor.offsets = offsets;
  }
  return true;
} catch (const InputError&) {
  return false;  // Fixed counts, each from its own turn of a loop, can put an index out of range.
}

std::vector<Scalar> ReadFinder::evaluate(const Axes& axes, const Expr& constant) {
  Graph& graph = scratch_ ? *scratch_ : scratch_.emplace(roles_->graph());
  const TensorId id = graph.add_tensor({.type = constant.type(), .shape = extents_of(axes)});
  graph.nodes.push_back({.output = id, .axes = axes, .body = constant});
  std::vector<int64_t> all(point_count(axes));
  std::iota(all.begin(), all.end(), 0);
  return interpret_elements(graph, id, all, {});
}

}  // namespace sunward::bound
