#include "sunward/analysis/bound/waits.h"

#include <algorithm>
#include <map>

namespace sunward::bound {
namespace {

constexpr int kGone = -1;

/// How a tensor's elements follow from those of an earlier one, its root.
struct Trail {
  TensorId root = 0;
  /// For each of the root's dimensions: the place that holds the same index, or kGone if the
  /// elements depend on all of its indices.
  std::vector<int> places;
  int64_t bits = 0;
  uint64_t awaited = 0;  ///< The root's dimensions whose reduction each element waits for.

  uint64_t gone() const {
    uint64_t mask = 0;
    for (size_t dim = 0; dim < places.size(); ++dim) mask |= uint64_t{places[dim] == kGone} << dim;
    return mask;
  }
  bool is_row_of(const Trail& elements) const {
    return root == elements.root &&
           std::ranges::equal(places, elements.places,
                              [](int own, int theirs) { return own == kGone || own == theirs; });
  }
};

class WaitFinder {
 public:
  WaitFinder(const Roles& roles, const std::vector<int64_t>& bits)
      : graph_(roles.graph()), bits_(bits), elements_(bits.size()), rows_(bits.size()) {
    for (const TensorId id : graph_.inputs) make_root(id);
    for (const Node& node : graph_.nodes) {
      if (!roles.is_needed(node.output) || roles.is_constant(node.output)) continue;
      if (node.is_map()) {
        follow_map(node);
      } else {
        make_root(node.output);
        if (node.reduce() != nullptr && node.reduce()->domain.always()) follow_reduction(node);
      }
    }
  }

  std::vector<Wait> waits() const {
    std::map<TensorId, Wait> by_root;
    for (const TensorId id : graph_.outputs) {
      const std::optional<Trail>& trail = elements_[id];
      if (!trail || trail->awaited == 0) continue;
      Wait wait{1, 1, trail->bits};
      const Dims dims = to_dims(graph_.tensor(trail->root).shape);
      for (size_t dim = 0; dim < dims.size(); ++dim)
        ((trail->awaited >> dim & 1U) != 0 ? wait.row_elements : wait.rows) *= dims[dim];
      by_root.try_emplace(trail->root, wait);
    }
    std::vector<Wait> all;
    for (const auto& [root, wait] : by_root) all.push_back(wait);
    return all;
  }

 private:
  void make_root(TensorId id) {
    Trail& trail = elements_[id].emplace(Trail{.root = id, .bits = bits_[id]});
    for (const Size& size : graph_.tensor(id).shape)
      trail.places.push_back(size == 1 ? kGone : static_cast<int>(trail.places.size()));
  }

  /// With places among the axes, if the load takes each whole dimension along one of its own.
  std::optional<Trail> through(const Expr& load, const Axes& axes,
                               std::optional<Trail> trail) const {
    if (!trail || !load->guard.always() || !load->operands.empty()) return std::nullopt;
    uint64_t taken = 0;
    for (int& place : trail->places) {
      if (place == kGone) continue;
      const auto axis = std::ranges::find(axes, load->indices[place], &Axis::index);
      if (axis == axes.end() || axis->extent != graph_.tensor(load->source).shape[place])
        return std::nullopt;
      place = static_cast<int>(axis - axes.begin());
      if ((taken >> place & 1U) != 0) return std::nullopt;
      taken |= uint64_t{1} << place;
    }
    return trail;
  }

  std::vector<Trail> trails_in(const Node& node,
                               const std::vector<std::optional<Trail>>& kind) const {
    std::vector<Trail> trails;
    for (const Expr& load : live_loads(node.body)) {
      if (auto trail = through(load, node.all_axes(), kind[load->source]))
        trails.push_back(*std::move(trail));
    }
    return trails;
  }

  void follow_map(const Node& node) {
    const std::vector<Trail> rows = trails_in(node, rows_);
    if (!rows.empty()) rows_[node.output] = rows[0];
    std::optional<Trail>& best = elements_[node.output];
    for (Trail trail : trails_in(node, elements_)) {
      if (product(graph_.tensor(trail.root).shape) != product(extents_of(node.axes))) continue;
      trail.bits = std::min(trail.bits, bits_[node.output]);
      for (const Trail& row : rows) {
        if (trail.awaited == 0 && row.is_row_of(trail)) trail.awaited = row.gone();
      }
      if (!best || trail.awaited > best->awaited) best = std::move(trail);
    }
  }

  void follow_reduction(const Node& node) {
    for (Trail trail : trails_in(node, elements_)) {
      const uint64_t before = trail.gone();
      for (int& place : trail.places) place = place < std::ssize(node.axes) ? place : kGone;
      if (trail.gone() != before && !rows_[node.output]) rows_[node.output] = std::move(trail);
    }
  }

  const Graph& graph_;
  const std::vector<int64_t>& bits_;
  std::vector<std::optional<Trail>> elements_;  ///< Each element follows from one of the root's.
  std::vector<std::optional<Trail>> rows_;      ///< Each follows from a whole row of the root.
};

}  // namespace

std::vector<Wait> find_waits(const Roles& roles, const std::vector<int64_t>& bits) {
  return WaitFinder(roles, bits).waits();
}

}  // namespace sunward::bound
