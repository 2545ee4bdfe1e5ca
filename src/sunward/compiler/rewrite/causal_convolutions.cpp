#include "sunward/compiler/rewrite/causal_convolutions.h"

#include <algorithm>
#include <set>

#include "sunward/compiler/rewrite/access.h"

namespace sunward {
namespace {

/// The value of an index where `axis` is at `place`, other axes are at 0 and sizes are largest.
int64_t value_where(const Index& index, const std::string& axis, int64_t place) {
  Substitution values{{axis, place}};
  index.for_each_atom([&](const Atom& atom) {
    if (atom.is_variable())
      values.emplace(atom.text, atom.kind == Atom::Kind::symbol ? atom.range.max : 0);
  });
  return index.substitute(values).range().min;
}

int64_t length_of(const Size& size) { return value_where(size, "", 0); }

/// A dimension of a map's result that steps along a dimension of a tensor that the map reads.
struct Step {
  size_t dim = 0;
  TensorId source = 0;
  size_t source_dim = 0;
  bool is_centred = true;
};

std::vector<Step> steps_of(const Graph& graph, const Node& map) {
  std::vector<Step> steps;
  for (const Expr& read : map.is_map() ? loads_in(map.body) : std::vector<Expr>()) {
    for (size_t dim = 0; dim < map.axes.size(); ++dim) {
      const auto& [name, extent] = map.axes[dim];
      // Borders that repeat or reflect are far from the middle.
      const int64_t middle = length_of(extent) / 2;
      for (size_t from = 0; from < read->indices.size(); ++from) {
        if (!read->indices[from].uses(name)) continue;
        const int64_t place = value_where(read->indices[from], name, middle);
        if (value_where(read->indices[from], name, middle + 1) != place + 1) continue;
        const int64_t added = length_of(extent) - length_of(graph.tensor(read->source).shape[from]);
        // An enlargement takes such a step too, but not two in a row.
        const bool enlarges = value_where(read->indices[from], name, middle + 2) == place + 1;
        steps.push_back({dim, read->source, from,
                         (enlarges && added >= middle) || 2 * (middle - place) == added});
      }
    }
  }
  return steps;
}

/// Follows dimensions through the maps on either side of a convolution.
class Surroundings {
 public:
  explicit Surroundings(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const std::vector<Step>& steps =
          steps_.emplace_back(node.output, steps_of(graph, node)).second;
      for (const Step& step : steps) {
        if (!step.is_centred || is_shifted(step.source, step.source_dim))
          shifted_.emplace(node.output, step.dim);
      }
    }
    for (auto map = steps_.rbegin(); map != steps_.rend(); ++map) {
      for (const Step& step : map->second) {
        const bool crops =
            !step.is_centred && length_of(graph.tensor(map->first).shape[step.dim]) <
                                    length_of(graph.tensor(step.source).shape[step.source_dim]);
        if (crops || is_cropped(map->first, step.dim))
          cropped_.emplace(step.source, step.source_dim);
      }
    }
  }

  bool is_shifted(TensorId id, size_t dim) const { return shifted_.contains({id, dim}); }
  bool is_cropped(TensorId id, size_t dim) const { return cropped_.contains({id, dim}); }

 private:
  std::vector<std::pair<TensorId, std::vector<Step>>> steps_;
  std::set<std::pair<TensorId, size_t>> shifted_;
  std::set<std::pair<TensorId, size_t>> cropped_;
};

/// Whether the windows reach further past one end of the image than past the other.
bool pads_unevenly(const Index& index, const Size& extent) {
  return length_of(index.lowest() + index.highest() + 1 - extent) != 0;
}

}  // namespace

std::vector<const Node*> causal_convolutions(const Graph& graph) {
  std::vector<const Node*> all;
  for (const Node& node : graph.nodes) {
    if (node.axes.size() >= 4 && slides(node) && find_contraction(graph, node))
      all.push_back(&node);
  }
  if (all.empty()) return all;
  const Surroundings around(graph);
  const auto is_causal = [&](const Node* node) {
    const Expr image = find_contraction(graph, *node)->broadcast;
    // The phases of a transposed convolution pad unevenly, though the whole does not.
    const bool is_phase =
        !node->layers.empty() && std::ranges::count(all, node->layers, &Node::layers) > 1;
    for (size_t dim = node->axes.size() - 2; dim < node->axes.size(); ++dim) {
      if (around.is_cropped(node->output, dim)) return true;
      for (size_t from = 0; image->is_load() && from < image->indices.size(); ++from) {
        const Index& index = image->indices[from];
        if (index.stride_of(node->axes[dim].name) != 1) continue;
        if (around.is_shifted(image->source, from) ||
            (!is_phase && pads_unevenly(index, graph.tensor(image->source).shape[from])))
          return true;
      }
    }
    return false;
  };
  std::vector<const Node*> causal;
  std::ranges::copy_if(all, std::back_inserter(causal), is_causal);
  return causal;
}

}  // namespace sunward
