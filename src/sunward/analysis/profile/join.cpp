#include "sunward/analysis/profile/join.h"

#include <algorithm>
#include <cmath>

#include "sunward/analysis/profile/alignment.h"
#include "sunward/analysis/profile/habits.h"
#include "sunward/analysis/profile/operator_names.h"
#include "sunward/error.h"

namespace sunward::profile {
namespace {

constexpr int64_t kNobody = -1;

struct Step {
  std::string name;  ///< Plain.
  ProductKind product = ProductKind::none;

  explicit Step(std::string_view operation)
      : name(plain_name(operation)), product(product_kind(name)) {}
  bool multiplies() const { return product != ProductKind::none; }
};

int likeness(const Step& kernel, const Step& layer) {
  if (!kernel.multiplies() || !layer.multiplies()) return kernel.name == layer.name ? 2 : 0;
  if (kernel.product == layer.product) return kernel.name == layer.name ? 8 : 7;
  const bool one_convolves =
      kernel.product == ProductKind::convolution || layer.product == ProductKind::convolution;
  return one_convolves ? 3 : 5;
}

/// A trace without marked steps may hold several runs, one after another.
void fold_repeats(double wanted_runs, Recording& timeline) {
  const std::vector<Observation>& all = timeline.kernels;
  const auto repeats = [&](size_t runs) {
    const auto length = static_cast<int64_t>(all.size() / runs);
    return all.size() % runs == 0 &&
           std::ranges::equal(all.begin() + length, all.end(), all.begin(), all.end() - length, {},
                              &Observation::name, &Observation::name);
  };
  const auto distance = [&](size_t runs) {
    return std::abs(std::log(static_cast<double>(runs) / wanted_runs));
  };
  size_t best = 1;
  for (size_t runs = 2; runs <= all.size(); ++runs) {
    if (distance(runs) < distance(best) && repeats(runs)) best = runs;
  }
  if (best == 1) return;
  std::vector<std::vector<Observation>> runs(best);
  for (size_t i = 0; i < all.size(); ++i) runs[i / (all.size() / best)].push_back(all[i]);
  timeline.kernels = median_run(runs);
  timeline.runs = static_cast<int64_t>(best);
}

class Joiner {
 public:
  Joiner(const Graph& graph, const BoundModel& model, Recording& timeline)
      : graph_(graph),
        model_(model),
        timeline_(timeline),
        kernels_(timeline.kernels),
        owners_(graph.layers.size(), kNobody) {
    for (const LayerBound& layer : model.whole().layers) {
      if (layer.layer < 0) continue;
      layers_.push_back(layer);
      if (layer.work != Work{}) working_.push_back(layer.layer);
    }
  }

  bool join() {
    if (timeline_.runs == 0) fold_repeats(likely_runs(), timeline_);
    hosts_.assign(kernels_.size(), kNobody);
    timeline_.tool == Tool::onnx_runtime ? match_by_name() : match_by_order();
    if (std::ranges::count(owners_, kNobody) == std::ssize(owners_) && !working_.empty() &&
        std::ranges::any_of(kernels_, [](auto& kernel) { return !kernel.habits.only_copies; }))
      throw InputError("the trace has none of the model's layers; is it of another model?");
    const bool agrees =
        std::abs(std::log2(likely_runs())) <= 0.6 && strangers_ <= working_.size() / 4;
    adopt_the_rest();
    rewrite_kernels();
    return agrees || !std::ranges::any_of(working_, [&](LayerId id) { return multiplies(id); });
  }

 private:
  bool multiplies(LayerId id) const { return layers_[id].work.contraction_flops > 0; }

  double likely_runs() const {
    const auto ours = std::ranges::count_if(working_, [&](LayerId id) { return multiplies(id); });
    const auto theirs = std::ranges::count_if(
        kernels_, [](const Observation& kernel) { return Step(kernel.operation).multiplies(); });
    return ours > 0 && theirs > 0 ? static_cast<double>(theirs) / static_cast<double>(ours)
                                  : static_cast<double>(kernels_.size()) /
                                        static_cast<double>(std::max<size_t>(working_.size(), 1));
  }

  /// Pairs these kernels and layers, and gives the pairs as places in the two lists.
  std::vector<std::pair<size_t, size_t>> pair_up(const std::vector<int64_t>& kernels,
                                                 const std::vector<LayerId>& layers) {
    std::vector<Step> theirs;
    std::vector<Step> ours;
    for (const int64_t kernel : kernels) theirs.emplace_back(kernels_[kernel].operation);
    for (const LayerId layer : layers) ours.emplace_back(layers_[layer].operation);
    auto pairs = align(theirs.size(), ours.size(),
                       [&](size_t i, size_t j) { return likeness(theirs[i], ours[j]); });
    for (const auto& [i, j] : pairs) owners_[layers[j]] = kernels[i];
    return pairs;
  }

  /// Between two pairs, the kernels that are left run the layers that are left.
  void match_by_order() {
    std::vector<int64_t> kernels;
    for (int64_t i = 0; i < std::ssize(kernels_); ++i) {
      if (!kernels_[i].habits.only_copies) kernels.push_back(i);
    }
    std::vector<std::pair<size_t, size_t>> pairs = pair_up(kernels, working_);
    if (!is_compiled()) strangers_ = working_.size() - pairs.size();
    if (pairs.empty() && !is_compiled()) return;
    pairs.emplace_back(kernels.size(), working_.size());
    size_t kernel = 0;
    size_t layer = 0;
    for (const auto& [kernels_end, layers_end] : pairs) {
      const std::span left = std::span(kernels).subspan(kernel, kernels_end - kernel);
      // A product that is left over is the second half of one layer, such as attention.
      const bool goes_on =
          layer == layers_end && kernel > 0 && std::ranges::any_of(left, [&](int64_t i) {
            return Step(kernels_[i].operation).multiplies();
          });
      for (const int64_t i : left)
        hosts_[i] = goes_on ? kernels[kernel - 1] : layer < layers_end ? left[0] : kNobody;
      for (; layer < layers_end && !left.empty(); ++layer) owners_[working_[layer]] = left[0];
      kernel = kernels_end + 1;
      layer = layers_end + 1;
    }
  }

  /// Generated kernels have names of their own.
  bool is_compiled() const {
    return std::ranges::any_of(kernels_, [](const Observation& kernel) {
      return kernel.name.find("_fused") != std::string::npos;
    });
  }

  /// A rewritten node's name starts with that of a layer, or of that layer's output.
  void match_by_name() {
    std::map<std::string, LayerId, std::less<>> named;
    for (const LayerBound& layer : layers_) named.emplace(layer.name, layer.layer);
    std::vector<int64_t> left;
    for (int64_t i = 0; i < std::ssize(kernels_); ++i) {
      std::string_view name = kernels_[i].name;
      if (name.starts_with("fused ")) name.remove_prefix(6);
      while (!name.empty() && !named.contains(name))
        name = name.substr(0, name.find_last_of("/_") + 1 == 0 ? 0 : name.find_last_of("/_"));
      const LayerId layer = name.empty() ? -1 : named.find(name)->second;
      const bool is_claimed = layer >= 0 && owners_[layer] == kNobody;
      if (is_claimed) owners_[layer] = i;
      if (is_claimed && Step(kernels_[i].operation).multiplies()) claim_product_before(layer, i);
      if (!is_claimed && !kernels_[i].habits.only_copies) left.push_back(i);
    }
    std::vector<LayerId> free;
    std::ranges::copy_if(working_, std::back_inserter(free),
                         [&](LayerId id) { return owners_[id] == kNobody; });
    for (const auto& [i, j] : pair_up(left, free)) left[i] = kNobody;
    std::erase(left, kNobody);
    for (const int64_t kernel : left) claim_after_predecessor(kernel);
  }

  /// A convolution may be named after the last layer that was fused into it.
  void claim_product_before(LayerId last, int64_t kernel) {
    std::vector<LayerId> path{last};
    while (!multiplies(path.back())) {
      std::vector<LayerId> sources = model_.sources_of(path.back());
      std::erase_if(sources, [&](LayerId id) { return owners_[id] != kNobody; });
      if (sources.empty()) return;
      path.push_back(sources.back());
    }
    for (const LayerId id : path) owners_[id] = kernel;
  }

  /// A fused node with a name of its own runs what follows the kernel before it.
  void claim_after_predecessor(int64_t kernel) {
    if (readers_.empty()) {
      readers_.resize(kernels_.size());
      for (const LayerId id : working_) {
        for (const LayerId source : model_.sources_of(id)) {
          if (owners_[source] != kNobody) readers_[owners_[source]].push_back(id);
        }
      }
    }
    for (int64_t before = kernel - 1; before >= std::max<int64_t>(kernel - 4, 0); --before) {
      for (const LayerId id : readers_[before]) {
        if (owners_[id] != kNobody) continue;
        owners_[id] = kernel;
        return;
      }
    }
  }

  /// A layer with no kernel of its own was fused into that of its latest source.
  void adopt_the_rest() {
    int64_t latest = kNobody;
    for (const LayerId id : working_) {
      const int64_t own = owners_[id];
      for (const LayerId source : own == kNobody ? model_.sources_of(id) : std::vector<LayerId>())
        owners_[id] = std::max(owners_[id], owners_[source]);
      if (owners_[id] == kNobody) owners_[id] = latest;
      latest = owners_[id];
    }
  }

  void describe(const std::vector<LayerId>& own, const bound::Roles& roles,
                const std::vector<std::vector<TensorId>>& tensors, Observation& kernel) const {
    const auto weight = [&](LayerId id) { return std::pair(multiplies(id), layers_[id].seconds); };
    kernel.name = layers_[std::ranges::max(own, {}, weight)].name;
    kernel.operation.clear();
    std::vector<TensorId> all;
    for (const LayerId id : own) {
      kernel.layers.push_back(layers_[id].name);
      kernel.operation += (kernel.operation.empty() ? "" : "+") + layers_[id].operation;
      all.insert(all.end(), tensors[id].begin(), tensors[id].end());
    }
    if (std::ranges::any_of(all, [&](TensorId id) { return roles.is_stand_in(id); })) {
      kernel.demand.reset();  // Its work is not known, so it gets no bound.
      return;
    }
    kernel.demand = model_.demand_of_layers(own);
    note_habits(roles, all, timeline_.tool == Tool::pytorch ? Layouts::all : Layouts::of_inputs,
                kernel);
  }

  void rewrite_kernels() {
    std::vector<std::vector<LayerId>> owned(kernels_.size());
    for (LayerId id = 0; id < std::ssize(owners_); ++id) {
      if (owners_[id] != kNobody) owned[owners_[id]].push_back(id);
    }
    std::vector<std::vector<TensorId>> tensors(layers_.size());
    for (const Node& node : graph_.nodes) {
      if (!node.layers.empty()) tensors[node.layers[0]].push_back(node.output);
    }
    const auto is_guest = [&](int64_t i) { return hosts_[i] != kNobody && hosts_[i] != i; };
    for (int64_t i = 0; i < std::ssize(kernels_); ++i) {
      if (is_guest(i)) kernels_[hosts_[i]].absorb(kernels_[i]);
    }
    const bound::Roles roles(graph_);
    std::vector<Observation> joined;
    for (int64_t i = 0; i < std::ssize(kernels_); ++i) {
      if (is_guest(i)) continue;
      Observation& kernel = joined.emplace_back(std::move(kernels_[i]));
      kernel.demand = Demand();  // What the model does not ask for is all lost.
      if (!owned[i].empty()) describe(owned[i], roles, tensors, kernel);
    }
    kernels_ = std::move(joined);
  }

  const Graph& graph_;
  const BoundModel& model_;
  Recording& timeline_;
  std::vector<Observation>& kernels_;
  size_t strangers_ = 0;  ///< The layers that an eager run has no operator for.
  std::vector<LayerBound> layers_;
  std::vector<LayerId> working_;  ///< Those that are more than views.
  std::vector<int64_t> owners_;   ///< The kernel of each layer.
  std::vector<int64_t> hosts_;    ///< For each kernel, the one that it cannot be told from.
  std::vector<std::vector<LayerId>> readers_;  ///< Of each kernel's results.
};

}  // namespace

bool join_layers(const Graph& graph, const BoundModel& model, Recording& timeline) {
  return Joiner(graph, model, timeline).join();
}

int64_t join_counters(const Recording& counters, Recording& timeline) {
  const auto key_of = [](const Observation& own) {
    return std::pair(function_name(own.kernel), own[Reading::tasks].value_or(0));
  };
  std::map<std::pair<std::string, double>, Observation> launches;
  for (const Observation& launch : counters.kernels) {
    const auto [known, is_new] = launches.try_emplace(key_of(launch), launch);
    if (!is_new) known->second.absorb(launch);
  }
  int64_t count = 0;
  for (Observation& kernel : timeline.kernels) {
    auto found = launches.find(key_of(kernel));
    if (found == launches.end()) found = launches.find({function_name(kernel.kernel), 0});
    if (kernel.kernel.empty() || found == launches.end()) continue;
    const Observation& all = found->second;
    for (const auto& [reading, value] : all.readings)
      kernel.readings[reading] = reading < Reading::dram_share ? value / all.calls : value;
    if (kernel.seconds == 0) kernel.seconds = all.seconds / all.calls;
    ++count;
  }
  return count;
}

}  // namespace sunward::profile
