#include "sunward/compiler/rewrite/chain.h"

#include <algorithm>
#include <ranges>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/slabs.h"
#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/graph/flow.h"

namespace sunward {
namespace {

// A chain is compiled as one function, and the judge interprets through all of it.
constexpr size_t kMostGroups = 32;
constexpr int kMostProductsInSeries = 2;
constexpr int64_t kMostEdgeSlabs = 3;

// Costs are in multiply-adds.
constexpr double kCostOfByte = 1;
constexpr double kCostOfOtherPoint = 4;
constexpr double kLostIfNotFitting = 0.15;
constexpr double kLeastFitting = 1.0 / 16;

bool is_product(const Group& group) {
  return group.family == Family::contraction || group.family == Family::planar;
}

bool may_join(const Graph& graph, const Group& group) {
  const auto is_fixed = [&](const Stage& stage) {
    return !depends_on_sizes(extents_of(stage.node.all_axes())) && stage.node.tables().empty() &&
           counts_in(graph, stage.node).empty();
  };
  return (is_product(group) || group.family == Family::map || group.family == Family::window ||
          group.family == Family::row) &&
         std::ranges::all_of(group.stages, is_fixed);
}

/// The products, and whether each has constant weights. Cutting must change neither.
std::multiset<std::pair<Family, bool>> products_of(const Graph& graph,
                                                   std::span<const Group> groups) {
  std::multiset<std::pair<Family, bool>> all;
  for (const Group& group : groups) {
    if (const auto product = find_contraction(graph, group.stages[0].node))
      all.emplace(group.family, is_constant(graph, product->panel));
  }
  return all;
}

class Chainer {
 public:
  Chainer(const Plan& plan, int64_t cache_bytes, int threads, int level)
      : plan_(plan),
        cache_bytes_(cache_bytes),
        threads_(threads),
        level_(level),
        last_reader_(plan.graph.tensors.size()) {
    for (size_t place = 0; place < plan.groups.size(); ++place) {
      for (const TensorId id : plan.groups[place].outputs) writers_[id] = place;
      for (const Stage& stage : plan.groups[place].stages) {
        for (const TensorId input : stage.node.inputs()) last_reader_[input] = place;
      }
    }
    for (const TensorId id : plan.graph.outputs) last_reader_[id] = plan.groups.size();
    for (const Requirement& own : plan.graph.requirements)
      last_reader_[own.tensor] = plan.groups.size();
    for (const Control& control : plan.graph.flow) {
      if (control.source) last_reader_[*control.source] = plan.groups.size();
    }
  }

  std::vector<Group> run() const {
    std::vector<Group> groups;
    for (size_t end = plan_.groups.size(); end > 0;) {
      std::optional<Group> chain;
      for (const Choice& choice : choices_before(end)) {
        chain = make_chain(choice);
        if (!chain) continue;
        end = choice.begin;
        break;
      }
      groups.push_back(chain ? *chain : plan_.groups[--end]);
    }
    std::ranges::reverse(groups);
    return groups;
  }

 private:
  /// The groups from `begin` to before `end`, in slabs of `size` along `dim` of the last result.
  struct Choice {
    size_t begin = 0;
    size_t end = 0;
    size_t dim = 0;
    int64_t size = 1;
    double gain = 0;
  };

  /// What the groups taken so far save and cost.
  struct Tally {
    double saved_bytes = 0;
    double slab_bytes = 0;
    double weight_bytes = 0;
    double repeated_work = 0;
    std::set<TensorId> weights;
    std::map<TensorId, int> products_after;
  };

  double bytes_of(TensorId id) const {
    const Tensor& tensor = plan_.graph.tensor(id);
    return static_cast<double>(element_count(tensor) * size_of(tensor.type));
  }
  /// The other half of the cache is for what streams through.
  double room() const { return static_cast<double>(cache_bytes_) / 2; }
  bool overflows(TensorId id) const { return bytes_of(id) > room() * threads_ / 4; }
  TensorId result_of(size_t end) const { return plan_.groups[end - 1].stages.back().node.output; }

  SlabCut start_cut(const Choice& choice) const {
    return {plan_, result_of(choice.end), choice.dim, choice.size, "slab" + std::to_string(level_)};
  }

  bool take(SlabCut& cut, const Group& group, size_t end) const {
    return may_join(plan_.graph, group) &&
           stage_of(plan_.graph, group) == stage_of(plan_.graph, result_of(end)) &&
           std::ranges::all_of(group.stages | std::views::reverse, [&](const Stage& stage) {
             return cut.take(stage.node, last_reader_[stage.node.output] >= end);
           });
  }

  /// Whether the chain is still short enough with this group.
  bool count(const Group& group, const SlabCut& cut, size_t end, Tally& tally) const {
    if (has_variable_weights(plan_.graph, group.stages[0].node)) return false;
    int products = 0;
    for (const TensorId id : group.outputs) {
      products = std::max(products, tally.products_after[id]);
      const auto bytes = static_cast<double>(cut.volume(id) * size_of(plan_.graph.tensor(id).type));
      const bool is_passed = last_reader_[id] < end;
      if (id != result_of(end)) tally.slab_bytes += bytes;
      if (id != result_of(end) && overflows(id))
        tally.saved_bytes += (is_passed ? 2 : 1) * bytes_of(id);
    }
    products += is_product(group) ? 1 : 0;
    for (const auto& [node, row_dims] : group.stages) {
      const int64_t repeated =
          (cut.volume(node.output) * cut.slab().extent.value()) - point_count(node.axes);
      const int64_t terms = node.reduce() != nullptr ? point_count(node.reduce()->axes) : 1;
      tally.repeated_work += static_cast<double>(std::max<int64_t>(repeated, 0) * terms) *
                             (is_product(group) ? 1 : kCostOfOtherPoint);
      for (const TensorId id : node.inputs()) {
        tally.products_after[id] = std::max(tally.products_after[id], products);
        if (plan_.graph.tensor(id).data && tally.weights.insert(id).second)
          tally.weight_bytes += bytes_of(id);
      }
    }
    return products <= kMostProductsInSeries;
  }

  double gain_of(const Tally& tally, const Choice& choice, int64_t slabs) const {
    if (tally.saved_bytes <= 2 * static_cast<double>(cache_bytes_ * threads_)) return 0;
    // The thinnest slab may still be too large. It is nearer at hand, and can be cut again.
    const double fitting = std::min(room() / tally.slab_bytes, 1.0);
    if (choice.size > 1 && fitting < kLeastFitting) return 0;
    const double kept = 1 - (kLostIfNotFitting * (1 - fitting));
    const double refetched =
        tally.weight_bytes > room() ? tally.weight_bytes * static_cast<double>(slabs) : 0;
    return (kCostOfByte * ((kept * tally.saved_bytes) - refetched)) - tally.repeated_work;
  }

  /// `choice` with the best `begin`.
  Choice lengthened(Choice choice) const {
    SlabCut cut = start_cut(choice);
    const int64_t slabs = cut.slab().extent.value();
    if (slabs < 2 || 10 * slabs < 9 * round_up(slabs, threads_)) return choice;
    Tally tally;
    for (size_t begin = choice.end; begin-- > 0 && choice.end - begin <= kMostGroups;) {
      const Group& group = plan_.groups[begin];
      if (!take(cut, group, choice.end) || !count(group, cut, choice.end, tally)) break;
      const double gain = gain_of(tally, choice, slabs);
      if (gain > choice.gain) std::tie(choice.begin, choice.gain) = std::pair(begin, gain);
    }
    return choice;
  }

  /// Those that gain, the best first. Of equals, outer dimensions and thick slabs come first.
  std::vector<Choice> choices_before(size_t end) const {
    constexpr int64_t kThickest = 1024;
    const auto could_stay = [&](TensorId id) {
      const auto writer = writers_.find(id);
      return writer != writers_.end() && end - writer->second <= kMostGroups && overflows(id);
    };
    const auto reads_much = [&](const Stage& stage) {
      return std::ranges::any_of(stage.node.inputs(), could_stay);
    };
    const Group& last = plan_.groups[end - 1];
    if (end < 2 || !may_join(plan_.graph, last) || std::ranges::none_of(last.stages, reads_much))
      return {};
    std::vector<Choice> choices;
    for (const size_t dim : plan_.layouts[result_of(end)].order) {
      const int64_t extent = plan_.graph.tensor(result_of(end)).shape[dim].value();
      for (int64_t size = kThickest; size > 0; size /= 2) {
        if (size >= extent) continue;
        const Choice choice = lengthened({.end = end, .dim = dim, .size = size});
        if (choice.gain > 0) choices.push_back(choice);
      }
    }
    std::ranges::stable_sort(choices, std::greater{}, &Choice::gain);
    return choices;
  }

  std::optional<Chain::Run> make_run(const SlabCut& cut, Range slabs) const {
    Plan part = cut.plan_for(slabs);
    for (const Node& node : part.graph.nodes) {
      // Vectors need the innermost dimension whole.
      const std::vector<size_t>& order = plan_.layouts[node.output].order;
      const Shape& whole = plan_.graph.tensor(node.output).shape;
      if (order.size() > 1 &&
          2 * largest(node.axes[order.back()].extent) <= largest(whole[order.back()]))
        return std::nullopt;
    }
    part.groups = fuse(part.graph, part.layouts, Algorithms::direct);
    return Chain::Run{slabs, std::move(part)};
  }

  std::optional<Group> make_chain(const Choice& choice) const {
    const std::span<const Group> members(&plan_.groups[choice.begin], choice.end - choice.begin);
    SlabCut cut = start_cut(choice);
    for (const Group& member : members | std::views::reverse) take(cut, member, choice.end);
    const Range interior = cut.interior();
    const int64_t slabs = cut.slab().extent.value();
    if (interior.min > interior.max || interior.min + slabs - 1 - interior.max > kMostEdgeSlabs)
      return std::nullopt;
    std::vector<Range> ranges{interior};
    for (int64_t edge = 0; edge < interior.min; ++edge) ranges.push_back({edge, edge});
    for (int64_t edge = interior.max + 1; edge < slabs; ++edge) ranges.push_back({edge, edge});

    Chain chain{cut.slab()};
    for (const Range range : ranges) {
      std::optional<Chain::Run> run = make_run(cut, range);
      if (!run || (chain.runs.empty() && products_of(run->plan.graph, run->plan.groups) !=
                                             products_of(plan_.graph, members))) {
        return std::nullopt;
      }
      run->plan.groups = Chainer(run->plan, cache_bytes_, 1, level_ + 1).run();
      chain.runs.push_back(*std::move(run));
    }
    Group group{Family::chain};
    for (const Group& member : members) {
      std::ranges::copy(member.stages, std::back_inserter(group.stages));
      std::ranges::copy_if(member.outputs, std::back_inserter(group.outputs),
                           [&](TensorId id) { return last_reader_[id] >= choice.end; });
    }
    group.chain = std::make_shared<const Chain>(std::move(chain));
    return group;
  }

  const Plan& plan_;
  int64_t cache_bytes_;
  int threads_;
  int level_;
  std::vector<size_t> last_reader_;  ///< By tensor: a place among the groups, or past them.
  std::map<TensorId, size_t> writers_;
};

}  // namespace

Plan chain_groups(Plan plan, int64_t cache_bytes, int threads) {
  plan.groups = Chainer(plan, cache_bytes, threads, 0).run();
  return plan;
}

}  // namespace sunward
