#include "sunward/analysis/bound/gradients.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "sunward/analysis/bound/exact.h"
#include "sunward/error.h"

namespace sunward::bound {
namespace {

using Entry = GraphWork::Entry;

/// Whether its derivative is 1 or -1, so that a gradient passes through it untouched.
bool only_adds(const Node& node) {
  const auto is_plain = [](const Expr& part) {
    if (part->kind == ExprNode::Kind::select)
      return part->operands[0]->kind == ExprNode::Kind::test;
    if (part->is_load()) return part->operands.empty();
    return part->kind != ExprNode::Kind::apply || part->is(Op::add) || part->is(Op::sub) ||
           part->is(Op::neg);
  };
  const bool sums = node.reduce() != nullptr && node.reduce()->reducer == Reducer::sum;
  return (node.is_map() || sums) && std::ranges::all_of(post_order(node.body), is_plain);
}

/// The tensors that a formula varies with smoothly, and not only in steps.
void add_smooth_sources(const Expr& expr, std::set<TensorId>& sources) {
  if (!is_float(expr.type()) || expr->is(Op::floor) || expr->is(Op::ceil) || expr->is(Op::round))
    return;
  if (expr->is_load()) sources.insert(expr->source);
  for (const Expr& operand : expr->operands) add_smooth_sources(operand, sources);
}

std::set<TensorId> smooth_sources(const Node& node) {
  std::set<TensorId> sources;
  add_smooth_sources(node.body, sources);
  if (const auto* scatter = std::get_if<Scatter>(&node.kind)) sources.insert(scatter->base);
  return sources;
}

class GradientCounter {
 public:
  GradientCounter(const Roles& roles, const std::set<TensorId>& frozen, GraphWork& work)
      : roles_(roles),
        graph_(roles.graph()),
        work_(work),
        varies_(graph_.tensors.size()),
        parts_(graph_.tensors.size()) {
    choose_trained(frozen);
    for (const TensorId id : work.order) {
      varies_[id] = is_real(id) && !frozen.contains(id) &&
                    std::ranges::any_of(smooth_sources(*roles.producer(id)),
                                        [&](TensorId input) { return bool(varies_[input]); });
    }
  }

  void count() {
    seed_outputs();
    for (const TensorId id : std::views::reverse(work_.order)) {
      if (!parts_[id].empty()) pass_back(id);
    }
    for (const TensorId id : trained_) {
      if (parts_[id].empty()) continue;
      const TensorId total = sum_of_parts(id, at(parts_[id].back()).layer);
      work_.tensors[total].output_elements = at(total).elements;
      work_.resident_bytes += at(id).bytes();
    }
  }

 private:
  const Entry& at(TensorId id) const { return work_.tensors[id]; }
  bool is_real(TensorId id) const { return is_float(graph_.tensor(id).type); }

  void choose_trained(const std::set<TensorId>& frozen) {
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      const Tensor& tensor = graph_.tensor(id);
      const bool is_weight = tensor.data && !tensor.name.empty() && !tensor.shape.empty();
      if (is_weight && is_real(id) && roles_.is_needed(id) && !frozen.contains(id))
        trained_.push_back(id);
    }
    if (trained_.empty()) {
      std::ranges::copy_if(graph_.inputs, std::back_inserter(trained_),
                           [&](TensorId id) { return is_real(id); });
    }
    for (const TensorId id : trained_) varies_[id] = true;
  }

  /// The gradient of each output is one more input.
  void seed_outputs() {
    const size_t before = work_.tensors.size();
    for (const TensorId id : graph_.outputs) {
      if (!varies_[id] || std::ranges::count(graph_.states, id, &State::output) > 0) continue;
      parts_[id].push_back(static_cast<TensorId>(work_.tensors.size()));
      work_.tensors.push_back({.elements = at(id).elements, .element_bits = at(id).element_bits});
    }
    if (work_.tensors.size() == before) {
      throw InputError(
          "no output depends on a trainable weight or a float input, so there is no backward pass");
    }
  }

  LayerId backward_layer(LayerId forward) {
    if (forward < 0) return forward;
    const auto [entry, is_new] = layers_.try_emplace(forward, work_.layers.size());
    if (is_new) {
      const Layer layer = work_.layers[forward];
      work_.layers.push_back({layer.name + " (backward)", layer.operation});
      work_.layer_tensors.emplace_back();
    }
    return entry->second;
  }

  Read whole(TensorId id) const { return {id, {at(id).elements}}; }

  TensorId add(Entry entry) {
    work_.tensors.push_back(std::move(entry));
    const auto id = static_cast<TensorId>(work_.tensors.size() - 1);
    work_.enter(id);
    return id;
  }

  TensorId sum_of_parts(TensorId id, LayerId layer) {
    Entry sum{.element_bits = at(id).element_bits, .layer = layer};
    for (const TensorId part : parts_[id]) {
      sum.elements = std::min(sum.elements + at(part).elements, at(id).elements);
      sum.reads.push_back(whole(part));
    }
    return add(std::move(sum));
  }

  /// Gives each tensor that the node reads its part of a gradient.
  void pass_back(TensorId id) {
    const Entry forward = at(id);
    // Work on weights alone stays free, and its gradient stands for theirs.
    const LayerId layer =
        forward.runs ? backward_layer(forward.layer) : at(parts_[id].back()).layer;
    const TensorId gradient = parts_[id].size() == 1 ? parts_[id][0] : sum_of_parts(id, layer);
    const bool passes = !forward.runs || only_adds(*roles_.producer(id));
    Arithmetic arithmetic = forward.product ? for_product(id) : for_other(id);
    for (const auto& [source, elements] : varying_sources(id)) {
      if (passes && elements >= at(gradient).elements) {
        parts_[source].push_back(gradient);
        continue;
      }
      Entry part{.elements = elements,
                 .element_bits = at(source).element_bits,
                 .layer = layer,
                 .arithmetic = std::exchange(arithmetic, {}),
                 .reads = {whole(gradient)}};
      if (forward.product) add_kept_operands(forward, source, part);
      parts_[source].push_back(add(std::move(part)));
    }
  }

  /// Those that a gradient reaches from the node, through any views.
  std::set<TensorId> reached_from(TensorId id) const {
    std::set<TensorId> reached;
    for (std::vector<TensorId> open{id}; !open.empty();) {
      const Node& node = *roles_.producer(open.back());
      open.pop_back();
      for (const TensorId source : smooth_sources(node)) {
        if (varies_[source] && reached.insert(source).second && roles_.is_view(source))
          open.push_back(source);
      }
    }
    return reached;
  }

  std::map<TensorId, int64_t> varying_sources(TensorId id) const {
    const std::set<TensorId> reached = reached_from(id);
    std::map<TensorId, std::vector<const Footprint*>> touched;
    for (const Read& read : at(id).reads) {
      if (reached.contains(read.tensor)) touched[read.tensor].push_back(&read.footprint);
    }
    std::map<TensorId, int64_t> sources;
    for (const auto& [source, footprints] : touched)
      sources[source] = count_union(footprints, at(source).elements);
    return sources;
  }

  /// The gradient of one operand reads the other. One from inside the layer may be computed again.
  void add_kept_operands(const Entry& forward, TensorId source, Entry& part) const {
    for (const Read& read : forward.reads) {
      const Entry& operand = at(read.tensor);
      if (read.tensor != source && !(operand.runs && operand.layer == forward.layer))
        part.reads.push_back(read);
    }
  }

  /// The gradient of each operand has the same terms as the product.
  Arithmetic for_product(TensorId id) const {
    Arithmetic total;
    int operands = 0;
    for (const Expr& load : loads_in(roles_.producer(id)->body)) {
      if (varies_[load->source] && ++operands <= 2) total += at(id).arithmetic;
    }
    return total;
  }

  /// At least a multiplication for each element, unless the forward work was free too.
  Arithmetic for_other(TensorId id) const {
    Arithmetic total;
    for (const auto& [type, least] : at(id).arithmetic.least) {
      if (!is_float(type) || total.other_flops > 0) continue;
      total.other_flops = at(id).elements;
      total.least[type].operations = std::min(least.operations + least.transcendentals,
                                              0.5 * static_cast<double>(at(id).elements));
    }
    return total;
  }

  const Roles& roles_;
  const Graph& graph_;
  GraphWork& work_;
  std::vector<TensorId> trained_;
  std::vector<bool> varies_;                  ///< Whether a tensor depends on one of those.
  std::vector<std::vector<TensorId>> parts_;  ///< The entries whose sum is its gradient.
  std::map<LayerId, LayerId> layers_;
};

}  // namespace

void add_gradients(const Roles& roles, const std::set<TensorId>& frozen, GraphWork& work) {
  GradientCounter(roles, frozen, work).count();
}

}  // namespace sunward::bound
