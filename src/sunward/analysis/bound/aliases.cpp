#include "sunward/analysis/bound/aliases.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "sunward/analysis/bound/footprint.h"

namespace sunward::bound {
namespace {

/// Some elements of a tensor, which an output holds.
struct Holding {
  TensorId output = 0;
  bool is_state = false;
  Expr load;
  Axes axes;
  Footprint footprint;
};

/// The node of a tensor that only picks another's elements, as strides can. Padding is more.
const Node* strided_view(const Roles& roles, TensorId id) {
  const Node* node = roles.producer(id);
  return roles.is_view(id) && node->body->is_load() && node->body->guard.always() ? node : nullptr;
}

TensorId root_of(const Roles& roles, TensorId id) {
  while (const Node* view = strided_view(roles, id)) id = view->body->source;
  return id;
}

Footprint footprint_in_root(const Roles& roles, Expr load, Axes axes, PointCounter& counter) {
  while (true) {
    const Dims dims = to_dims(roles.graph().tensor(load->source).shape);
    Footprint own = footprint_of(dims, load->indices, axes, load->guard.non_negatives(), counter);
    const Node* view = strided_view(roles, load->source);
    if (view == nullptr || own.count == 0) return own;
    if (own.count == element_count(dims)) {  // The view's own indices are simpler.
      std::tie(load, axes) = std::pair(view->body, view->axes);
    } else {
      load = roles.loads_behind(load).at(0);
    }
  }
}

std::map<TensorId, std::vector<Holding>> holdings_by_root(
    const Roles& roles, const std::map<TensorId, Update>& updates) {
  std::map<TensorId, std::vector<Holding>> holdings;
  const auto add = [&](TensorId output, const Expr& load, const Axes& axes) {
    holdings[root_of(roles, load->source)].push_back(
        {output, updates.contains(output), load, axes});
  };
  for (const TensorId id : roles.graph().outputs) {
    const Axes axes = make_axes("i", roles.graph().tensor(id).shape);
    add(id, roles.graph().at(id, indices_of(axes)), axes);
  }
  for (const auto& [id, update] : updates) {
    for (const Node& change : update.changes) {
      if (change.body->is_load() && change.body->operands.empty())
        add(id, change.body, change.axes);
    }
  }
  return holdings;
}

}  // namespace

std::map<TensorId, int64_t> find_aliases(const Roles& roles,
                                         const std::map<TensorId, Update>& updates,
                                         PointCounter& counter) {
  const auto elements = [&](TensorId id) {
    return product(roles.graph().tensor(id).shape).value();
  };
  std::map<TensorId, int64_t> aliases;
  for (auto& [root, holdings] : holdings_by_root(roles, updates)) {
    if (std::ranges::all_of(holdings,
                            [&](const Holding& own) { return own.output == holdings[0].output; }))
      continue;
    for (Holding& own : holdings)
      own.footprint = footprint_in_root(roles, own.load, own.axes, counter);
    // A state has its own memory. Of the others, the one that holds most, most densely, is written.
    std::ranges::stable_sort(holdings, {}, [&](const Holding& own) {
      return std::tuple(!own.is_state, -own.footprint.count, elements(own.output));
    });
    std::vector<const Footprint*> written;
    int64_t before = 0;
    for (const Holding& own : holdings) {
      written.push_back(&own.footprint);
      const int64_t after = std::max(before, count_union(written, elements(root)));
      const int64_t added = after - std::exchange(before, after);
      if (!own.is_state && added < own.footprint.count) aliases[own.output] = added;
    }
  }
  return aliases;
}

}  // namespace sunward::bound
