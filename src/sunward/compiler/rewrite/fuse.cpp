#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/grouped_product.h"
#include "sunward/compiler/rewrite/paged_attention.h"
#include "sunward/compiler/rewrite/plan.h"
#include "sunward/compiler/rewrite/softmax_attention.h"
#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/compiler/rewrite/winograd.h"
#include "sunward/core/graph/flow.h"

namespace sunward {
namespace {

/// A row kernel holds its intermediate rows in cache, and is compiled as one function.
constexpr int64_t kLongestRow = 1 << 18;
constexpr size_t kMostStages = 16;

Indices pick(const Indices& all, const std::vector<size_t>& dims) {
  Indices picked;
  for (const size_t dim : dims) picked.push_back(all[dim]);
  return picked;
}

/// The dimensions of a node, other than those of extent one and `except`.
std::vector<size_t> moving_dims(const Node& node, std::optional<size_t> except = std::nullopt) {
  std::vector<size_t> dims;
  for (size_t dim = 0; dim < node.axes.size(); ++dim) {
    if (node.axes[dim].extent != 1 && dim != except) dims.push_back(dim);
  }
  return dims;
}

enum class Style : uint8_t { cpu, device };

class Fuser {
 public:
  Fuser(const Graph& graph, const std::vector<Layout>& layouts, Style style,
        std::function<bool(const Node&)> allows_winograd = {})
      : graph_(graph),
        layouts_(layouts),
        style_(style),
        allows_winograd_(std::move(allows_winograd)),
        producers_(producers_of(graph)),
        consumers_(consumers_of(graph)),
        taken_(graph.nodes.size()) {}

  std::vector<Group> run() {
    std::map<int, Group> by_last_node;
    for (int place = 0; place < std::ssize(graph_.nodes); ++place) {
      const Node& node = graph_.nodes[place];
      if (taken_[place] || element_count(graph_.tensor(node.output)) == 0) continue;
      first_ = node.output;
      Group group = start_group(node);
      claim(group);
      by_last_node[producers_[group.stages.back().node.output]] = std::move(group);
    }
    std::vector<Group> groups;
    for (auto& [place, group] : by_last_node) groups.push_back(std::move(group));
    return groups;
  }

 private:
  /// Whether the node may join the group in hand. No control may come between them.
  bool is_free(int place) const {
    return !taken_[place] && sunward::stage_of(graph_, graph_.nodes[place].output) ==
                                 sunward::stage_of(graph_, first_);
  }

  Group start_group(const Node& node) const {
    if (node.is_map()) return {Family::map, {{node}}};
    if (node.reduce() == nullptr) return {Family::ordered, {{node}}};
    if (auto paged = paged_attention_from(node)) return *std::move(paged);
    if (const auto grouped = find_grouped_product(graph_, node)) {
      Node ordered = node;
      ordered.body = grouped->broadcast * grouped->panel;
      return with_epilogue(Family::grouped, ordered);
    }
    const auto contraction = find_contraction(graph_, node);
    if (contraction && style_ == Style::device) {
      return softmax_attention_from(node).value_or(with_epilogue(Family::contraction, node));
    }
    const bool has_weights = contraction && is_constant(graph_, contraction->panel);
    if (style_ == Style::cpu && allows_winograd_(node) && suits_winograd(graph_, node)) {
      return with_epilogue(Family::winograd, node);
    }
    if (style_ == Style::cpu && suits_planar(graph_, layouts_, node) &&
        layouts_[node.output].order.back() + 1 == node.axes.size()) {
      return with_epilogue(Family::planar, node);
    }
    // A register tile puts zeros for terms outside the domain, which only weights leave harmless.
    if (has_weights || (contraction && node.reduce()->domain.always())) {
      return attention_from(node, *contraction).value_or(with_epilogue(Family::contraction, node));
    }
    if (!reduces_rows(node) || is_flagged_convolution(node))
      return with_epilogue(Family::window, node);
    Group group{Family::row, {{node, moving_dims(node)}}};
    grow(group);
    return group;
  }

  void claim(Group& group) {
    std::set<int> places;
    for (const Stage& stage : group.stages) places.insert(producers_[stage.node.output]);
    for (const int place : places) {
      taken_[place] = true;
      const TensorId id = graph_.nodes[place].output;
      const bool read_outside =
          std::ranges::any_of(consumers_[id], [&](int reader) { return !places.contains(reader); });
      if (read_outside || is_result(graph_, id)) group.outputs.push_back(id);
    }
  }

  Group with_epilogue(Family family, const Node& node) const {
    Group group{family, {{node}}};
    const std::vector<int>& readers = consumers_[node.output];
    if (readers.size() == 1 && !graph_.is_output(node.output) && is_free(readers[0]) &&
        reads_one_to_one(graph_, graph_.nodes[readers[0]], node.output) &&
        !is_better_transposed(family, node, graph_.nodes[readers[0]])) {
      group.stages.push_back({graph_.nodes[readers[0]]});
    }
    return group;
  }

  /// Whether a sum has too little work for each element to store them one by one, as the map
  /// would make it do. On its own, the map transposes whole vectors.
  bool is_better_transposed(Family family, const Node& node, const Node& map) const {
    // The rows of a convolution's weight gradient would not even share the lines that they write.
    const int64_t shallow = slides(node) && !convolution_weights(node) ? 1 << 14 : 256;
    const auto read = family == Family::window ? main_load(graph_, node) : std::nullopt;
    const bool gathers = read && adds_gathered_rows(node, *read);
    const bool is_shallow =
        family == Family::contraction && point_count(node.reduce()->axes) <= shallow;
    if (style_ != Style::cpu || (family != Family::winograd && !is_shallow && !gathers))
      return false;
    const Indices position = invert_access(graph_, map, node.output, indices_of(node.axes)).value();
    const Axis& column =
        gathers ? node.axes.back() : node.axes[find_contraction(graph_, node)->column_dim];
    const Index address = address_of(graph_, layouts_, graph_.at(map.output, position));
    return address.stride_of(column.name) >= 16;
  }

  /// Whether vectors should run along the reduction rather than across outputs.
  bool reduces_rows(const Node& node) const {
    if (point_count(node.axes) == 1) return true;
    const auto read = main_load(graph_, node);
    if (!read || adds_gathered_rows(node, *read)) return false;
    const Index address = address_of(graph_, layouts_, *read);
    const auto contiguous = [&](const Axis& axis) {
      const Index step =
          address.substitute({{axis.name, 1}}) - address.substitute({{axis.name, 0}});
      const bool long_enough = !slides(node) || largest(axis.extent) >= 8;
      return step == 1 && long_enough;
    };
    return std::ranges::any_of(node.reduce()->axes, contiguous);
  }

  /// As a bag of embeddings does. `direct` is then only its table of indices, or its weights.
  bool adds_gathered_rows(const Node& node, const Expr& direct) const {
    return std::ranges::any_of(loads_in(node.body), [&](const Expr& read) {
      if (read->operands.empty()) return false;
      return std::ranges::any_of(node.axes, [&](const Axis& axis) {
        return largest(axis.extent) >= 8 && !uses(direct, axis.name) &&
               read->indices.back().stride_of(axis.name) == 1;
      });
    });
  }

  std::optional<Group> attention_from(const Node& node, const Contraction& contraction) const {
    const Stage first{node, moving_dims(node, contraction.column_dim)};
    if (!multiplies_rows(first, contraction)) return std::nullopt;
    Group group{Family::attention, {first}};
    grow(group);
    const auto normalises_or_masks = [&](const Stage& stage) {
      const auto product = find_contraction(graph_, stage.node);
      return product ? !product->broadcast->guard.always() : stage.node.reduce() != nullptr;
    };
    const auto gain =
        std::find_if(group.stages.begin() + 1, group.stages.end(), normalises_or_masks);
    if (gain == group.stages.end()) return std::nullopt;
    // A linear layer before a norm gains nothing, and each task would copy all its weights.
    const bool is_linear_layer = is_input_matrix(contraction.panel) &&
                                 gain->node.reduce()->reducer == Reducer::sum &&
                                 !find_contraction(graph_, gain->node);
    return is_linear_layer ? std::nullopt : std::optional(group);
  }

  bool is_input_matrix(const Expr& panel) const {
    return std::ranges::all_of(loads_in(panel), [&](const Expr& read) {
      return producers_[read->source] < 0 && read->indices.size() == 2;
    });
  }

  /// The group runs in the place of its last node, so no other reader may come before that.
  std::optional<Group> paged_attention_from(const Node& scores) const {
    const std::vector<int>& readers = consumers_[scores.output];
    if (!is_ragged(scores) || readers.size() != 3 || is_result(graph_, scores.output)) return {};
    Group group{Family::paged, {{scores}}};
    for (const int place : readers) {
      const auto is_early = [&](int reader) {
        return reader < readers.back() && std::ranges::count(readers, reader) == 0;
      };
      const Node& node = graph_.nodes[place];
      if (!is_free(place) || std::ranges::any_of(consumers_[node.output], is_early)) return {};
      group.stages.push_back({node});
    }
    return find_paged_attention(graph_, group) ? std::optional(group) : std::nullopt;
  }

  /// Follows the readers up to the next product, which must be the only one to see their results.
  std::optional<Group> softmax_attention_from(const Node& first) const {
    std::vector<Node> nodes{first};
    std::set<int> readers;
    do {
      const TensorId id = nodes.back().output;
      readers.insert(consumers_[id].begin(), consumers_[id].end());
      if (is_result(graph_, id) || readers.empty() || nodes.size() == kMostStages ||
          !is_free(*readers.begin()))
        return std::nullopt;
      nodes.push_back(graph_.nodes[readers.extract(readers.begin()).value()]);
    } while (!find_contraction(graph_, nodes.back()));
    if (!readers.empty() || !find_softmax_attention(graph_, nodes)) return std::nullopt;
    Group group = with_epilogue(Family::attention, nodes.back());
    for (size_t i = nodes.size() - 1; i-- > 0;)
      group.stages.insert(group.stages.begin(), {nodes[i]});
    return group;
  }

  /// Whether the stage is rows times one matrix of activations, for each batch of rows.
  bool multiplies_rows(const Stage& stage, const Contraction& contraction) const {
    const Node& node = stage.node;
    const Predicate& domain = node.reduce()->domain;
    const bool can_ignore_domain =
        domain.always() || where_not(domain, contraction.broadcast) == Expr();
    // A few rows at a time would fetch such weights again and again, from beyond the L2 cache.
    constexpr int64_t kMostWeights = 1 << 16;
    if (is_input_matrix(contraction.panel) && has_variable_weights(graph_, node) &&
        point_count(used_by(node.all_axes(), contraction.panel)) > kMostWeights)
      return false;
    return !stage.row_dims.empty() && stage.row_dims == moving_dims(node, contraction.column_dim) &&
           !is_constant(graph_, contraction.panel) && can_ignore_domain &&
           node.reduce()->axes.size() == 1 && node.body.type() == DType::f32 &&
           !uses(contraction.panel, node.axes[stage.row_dims.back()].name) &&
           !uses(contraction.broadcast, node.axes[contraction.column_dim].name);
  }

  /// Takes readers in order, up to the first that cannot join: the group runs in the place of its
  /// last node, which must come before every outside reader.
  void grow(Group& group) const {
    std::set<int> readers;
    while (group.stages.size() < kMostStages) {
      const std::vector<int>& added = consumers_[group.stages.back().node.output];
      readers.insert(added.begin(), added.end());
      if (readers.empty() || !is_free(*readers.begin())) return;
      const auto stage = as_stage(group, graph_.nodes[readers.extract(readers.begin()).value()]);
      if (!stage) return;
      group.stages.push_back(*stage);
    }
  }

  std::optional<Stage> as_stage(const Group& group, const Node& node) const {
    const auto row_dims = find_row_dims(group, node);
    const auto is_own = [&](TensorId id) { return stage_of(group, id) != nullptr; };
    if (!row_dims || std::ranges::any_of(node.tables(), is_own)) return std::nullopt;
    const Stage stage{node, *row_dims};
    const Shape rows = pick(extents_of(node.axes), *row_dims);
    const int64_t length = point_count(node.axes) / largest(product(rows));
    if (length == 0 || length > kLongestRow || dwarfs_one_row(stage, group, length))
      return std::nullopt;
    if (node.is_map()) return runs_along_rows(stage) ? std::optional(stage) : std::nullopt;
    if (node.reduce() == nullptr) return std::nullopt;
    const auto contraction = find_contraction(graph_, node);
    if (!contraction) return length == 1 ? std::optional(stage) : std::nullopt;
    const Stage& first = group.stages[0];
    const bool joins = group.family == Family::attention && multiplies_rows(stage, *contraction) &&
                       rows.back() == first.node.axes[first.row_dims.back()].extent &&
                       !reads_group(group, contraction->panel);
    return joins ? std::optional(stage) : std::nullopt;
  }

  /// One thread takes a group of one row. A far larger map that only uses its result, such as one
  /// scale for a whole tensor, is better shared out. On a device that goes for long rows too.
  bool dwarfs_one_row(const Stage& stage, const Group& group, int64_t length) const {
    constexpr int64_t kWorthSharing = 1 << 14;
    const int64_t points = point_count(stage.node.axes);
    return (stage.row_dims.empty() || style_ == Style::device) && length >= kWorthSharing &&
           std::ranges::all_of(group.stages, [&](const Stage& own) {
             return 8 * point_count(own.node.all_axes()) < points;
           });
  }

  /// A map of whole rows has to write them contiguously, or it is better off on its own.
  bool runs_along_rows(const Stage& stage) const {
    std::vector<size_t> order = layouts_[stage.node.output].order;
    std::erase_if(order, [&](size_t dim) { return stage.node.axes[dim].extent == 1; });
    return order.size() == stage.row_dims.size() ||
           std::ranges::count(stage.row_dims, order.back()) == 0;
  }

  static const Stage* stage_of(const Group& group, TensorId id) {
    const auto found = std::ranges::find_if(
        group.stages, [&](const Stage& stage) { return stage.node.output == id; });
    return found == group.stages.end() ? nullptr : &*found;
  }

  static bool reads_group(const Group& group, const Expr& expr) {
    return std::ranges::any_of(
        loads_in(expr), [&](const Expr& read) { return stage_of(group, read->source) != nullptr; });
  }

  /// The dimensions of `node` that number the one row that it reads of the group's tensors.
  static std::optional<std::vector<size_t>> find_row_dims(const Group& group, const Node& node) {
    std::optional<Index> row;
    Size row_count;
    for (const Expr& read : loads_in(node.body)) {
      const Stage* source = stage_of(group, read->source);
      if (source == nullptr) continue;
      const Shape rows = pick(extents_of(source->node.axes), source->row_dims);
      const Index own = flatten(pick(read->indices, source->row_dims), rows);
      if (!read->operands.empty() || own != row.value_or(own)) return std::nullopt;
      row = own;
      row_count = product(rows);
    }
    if (!row) return std::nullopt;
    std::vector<size_t> dims = moving_dims(node);
    std::erase_if(dims, [&](size_t dim) { return !row->uses(node.axes[dim].name); });
    const Shape rows = pick(extents_of(node.axes), dims);
    const bool same =
        product(rows) == row_count && flatten(pick(indices_of(node.axes), dims), rows) == *row;
    return same ? std::optional(dims) : std::nullopt;
  }

  const Graph& graph_;
  const std::vector<Layout>& layouts_;
  Style style_;
  std::function<bool(const Node&)> allows_winograd_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> consumers_;
  std::vector<bool> taken_;
  TensorId first_ = 0;  ///< Of the group in hand.
};

}  // namespace

std::vector<Group> fuse(const Graph& graph, const std::vector<Layout>& layouts,
                        Algorithms algorithms, const std::set<LayerId>& direct) {
  return Fuser(graph, layouts, Style::cpu,
               [&](const Node& node) { return may_change_algorithm(node, algorithms, direct); })
      .run();
}

std::vector<Group> fuse_for_device(const Graph& graph, const std::vector<Layout>& layouts) {
  return Fuser(graph, layouts, Style::device).run();
}

}  // namespace sunward
