#include "sunward/compiler/schedule/masked_rows.h"

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"

namespace sunward {
namespace {

const Axis& row_of(const Stage& stage) { return stage.node.axes[stage.row_dims.back()]; }

/// The one dimension that is no part of the row's number, if there is just one.
std::optional<size_t> column_dim_of(const Stage& stage) {
  std::vector<size_t> dims;
  for (size_t dim = 0; dim < stage.node.axes.size(); ++dim) {
    if (stage.node.axes[dim].extent != 1 && std::ranges::count(stage.row_dims, dim) == 0)
      dims.push_back(dim);
  }
  return dims.size() == 1 ? std::optional(dims[0]) : std::nullopt;
}

/// The c of a guard `column <= row + c` in the product.
std::optional<int64_t> reach_of(const Stage& product) {
  const Index ahead = product.node.reduce()->axes[0].index() - row_of(product).index();
  for (const Expr& part : post_order(product.node.body)) {
    for (const Index& margin : part->guard.non_negatives()) {
      if ((margin + ahead).is_constant()) return (margin + ahead).value();
    }
  }
  return std::nullopt;
}

class MaskFinder {
 public:
  MaskFinder(const Group& group, size_t last, int64_t reach, Size live)
      : group_(group),
        last_(last),
        live_(std::move(live)),
        found_{.columns = group.stages[last].node.reduce()->axes[0].extent, .reach = reach} {}

  std::optional<MaskedRows> run() && {
    for (const Stage& stage : group_.stages) {
      found_.stages.push_back(stage);
      found_.rest.emplace_back();
      const size_t place = found_.stages.size() - 1;
      if (!(place > last_ ? reads_only_at(stage.node, std::nullopt) : shorten(place))) return {};
    }
    join_last_map();
    return std::move(found_);
  }

 private:
  /// The product's masked operand takes a pass of its own, which can do the map before it too.
  void join_last_map() {
    const Node& map = found_.stages[last_ - 1].node;
    const auto reads_it = [&](const Stage& stage) {
      return std::ranges::count(stage.node.inputs(), map.output) > 0;
    };
    Expr& product = found_.stages[last_].node.body;
    const Expr masked = product->operands[0];
    if (!map.is_map() || !masked->is_load() || masked->source != map.output ||
        !shortened_.contains(map.output) || std::ranges::count_if(found_.stages, reads_it) > 1) {
      return;
    }
    product = select(test(masked->guard), substitute(map.body, assign(map.axes, masked->indices)),
                     constant(masked.type(), 0.0)) *
              product->operands[1];
    found_.stages.erase(found_.stages.begin() + static_cast<int64_t>(last_) - 1);
    found_.rest.erase(found_.rest.begin() + static_cast<int64_t>(last_) - 1);
  }

  bool shorten(size_t place) {
    const Stage& stage = group_.stages[place];
    Node& node = found_.stages.back().node;
    const bool reduces = place > 0 && node.reduce() != nullptr;
    const std::optional<size_t> dim = column_dim_of(stage);
    if (!reduces && point_count(node.axes) == row_count(stage))
      return reads_only_at(node, std::nullopt);
    if (reduces ? node.reduce()->axes.size() != 1 : !dim) return false;
    if (reduces && place != last_ && !node.reduce()->domain.always()) return false;
    Axis& column = reduces ? std::get<Reduce>(node.kind).axes[0] : node.axes[*dim];
    const Axis whole = column;
    if (whole.extent != found_.columns || !reads_only_at(node, whole.index()) ||
        stage.row_dims.empty()) {
      return false;
    }
    column.extent = live_;
    node = substitute(node, {{whole.name, column.index()}});
    if (reduces) return add_rest(stage, whole, place == last_);
    shortened_[node.output] = {&stage.node, *dim};
    return std::ranges::count(group_.outputs, node.output) == 0;
  }

  static int64_t row_count(const Stage& stage) {
    Axes axes;
    for (const size_t dim : stage.row_dims) axes.push_back(stage.node.axes[dim]);
    return point_count(axes);
  }

  bool reads_only_at(const Node& node, const std::optional<Index>& column) const {
    return std::ranges::all_of(loads_in(node.body), [&](const Expr& read) {
      const auto source = shortened_.find(read->source);
      return source == shortened_.end() || read->indices[source->second.second] == column;
    });
  }

  /// With the maps that it reads written out, once the mask has decided what it can.
  Expr expanded(const Expr& expr) const {
    return replace_loads(expr, [&](const Expr& read) {
      const auto source = shortened_.find(read->source);
      if (source == shortened_.end() || !source->second.first->is_map()) return read;
      const Node& map = *source->second.first;
      return guarded(read->guard, expanded(substitute(map.body, assign(map.axes, read->indices))),
                     constant(read.type(), 0.0));
    });
  }

  bool add_rest(const Stage& stage, const Axis& column, bool is_product) {
    const Axis beyond{"beyond", found_.columns};
    const Expr term = expanded(
        substitute(is_product ? stage.node.body->operands[0] : stage.node.body,
                   {{column.name, row_of(stage).index() + found_.reach + 1 + beyond.index()}}));
    const DType type = term.type();
    if (is_product) return term == constant(type, 0.0);
    const Reducer reducer = stage.node.reduce()->reducer;
    if (uses(term, beyond.name) || type != DType::f32 || reducer == Reducer::product) return false;
    const Size count = found_.columns - live_;
    found_.rest.back() =
        select(test(Predicate::at_least(count, 1)),
               reducer == Reducer::sum ? term * cast(index_value(count), type) : term,
               constant(type, identity_of(reducer, type)));
    return true;
  }

  const Group& group_;
  size_t last_;
  Size live_;
  MaskedRows found_;
  std::map<TensorId, std::pair<const Node*, size_t>> shortened_;  ///< With its column dimension.
};

}  // namespace

std::optional<MaskedRows> find_masked_rows(const Group& group,
                                           const std::function<Size(const Size&)>& live) {
  if (group.family != Family::attention) return std::nullopt;
  for (size_t place = 1; place < group.stages.size(); ++place) {
    const Stage& stage = group.stages[place];
    const Reduce* reduce = stage.node.reduce();
    if (reduce == nullptr || !column_dim_of(stage) || !stage.node.body->is(Op::mul)) continue;
    const std::optional<int64_t> reach = reach_of(stage);
    if (!reach || *reach < 0) return std::nullopt;
    return MaskFinder(group, place, *reach, live(reduce->axes[0].extent)).run();
  }
  return std::nullopt;
}

}  // namespace sunward
