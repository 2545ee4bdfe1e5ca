#include <algorithm>
#include <cmath>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/winograd.h"

namespace sunward {
namespace {

/// A convolution's constant weights, by output, input channel and tap.
class Filters {
 public:
  /// Gives nothing unless they are stored as f32, at regular steps.
  static std::optional<Filters> of(const Graph& graph, const Node& node) {
    const Expr weight = find_contraction(graph, node).value().panel;
    const Tensor& tensor = graph.tensor(weight->source);
    const Index offset = flatten(weight->indices, tensor.shape);
    const Axes& over = node.reduce()->axes;
    Filters filters;
    filters.data_ = reinterpret_cast<const float*>(tensor.data->data()) + offset.constant_term();
    bool is_regular = true;
    const auto offsets_along = [&](const Axes& axes) {
      Dims offsets{0};
      for (const Axis& axis : axes) {
        const std::optional<int64_t> stride = offset.stride_of(axis.name);
        is_regular &= stride.has_value();
        for (const int64_t start : std::exchange(offsets, {})) {
          for (int64_t i = 0; i < axis.extent.value(); ++i)
            offsets.push_back(start + (i * stride.value_or(0)));
        }
      }
      return offsets;
    };
    filters.outputs = offsets_along({node.axes[1]});
    filters.channels = offsets_along({over[0]});
    filters.taps = offsets_along({over.begin() + 1, over.end()});
    return is_regular ? std::optional(filters) : std::nullopt;
  }

  /// Calls `visit(channel, tap, weight)` for each weight of one of `outputs`.
  template <class Visit>
  void for_each(int64_t output, const Visit& visit) const {
    for (size_t channel = 0; channel < channels.size(); ++channel) {
      for (size_t tap = 0; tap < taps.size(); ++tap)
        visit(channel, tap, static_cast<double>(data_[output + channels[channel] + taps[tap]]));
    }
  }

  Dims outputs;  ///< Offsets, as the next two.
  Dims channels;
  Dims taps;

 private:
  const float* data_ = nullptr;
};

/// What one output channel's weights are like.
struct FilterSummary {
  FilterSummary(const Filters& filters, int64_t output)
      : by_channel(filters.channels.size()), by_tap(filters.taps.size()) {
    filters.for_each(output, [&](size_t channel, size_t tap, double weight) {
      by_channel[channel] += weight * weight;
      by_tap[tap] += weight * weight;
      non_zeros += weight != 0 ? 1 : 0;
    });
    for (const double part : by_tap) energy += part;
  }

  std::vector<double> by_channel;  ///< Sums of squares, as the next two.
  std::vector<double> by_tap;
  double energy = 0;
  int64_t non_zeros = 0;
};

/// Such weights and inputs give exact sums directly, and programs compare those for equality.
bool are_whole_numbers(const Filters& filters) {
  return std::ranges::all_of(filters.outputs, [&](int64_t output) {
    bool are_whole = true;
    filters.for_each(output, [&](size_t, size_t, double weight) {
      are_whole &= weight * kFinestWholeStep == std::round(weight * kFinestWholeStep);
    });
    return are_whole;
  });
}

}  // namespace

std::optional<std::vector<double>> channel_shares(const Graph& graph, const Node& node) {
  // Training leaves dead filters, parts of which underflow.
  constexpr double kDeadEnergy = 1e-60;
  const std::optional<Filters> filters = Filters::of(graph, node);
  if (!filters || are_whole_numbers(*filters)) return std::nullopt;
  std::vector<double> shares(filters->channels.size());
  int64_t fewest_non_zeros = INT64_MAX;
  for (const int64_t output : filters->outputs) {
    const FilterSummary filter(*filters, output);
    if (filter.energy < kDeadEnergy) continue;
    if (!(filter.energy < kMostFilterEnergy) || std::ranges::count(filter.by_tap, 0.0) > 0)
      return {};
    fewest_non_zeros = std::min(fewest_non_zeros, filter.non_zeros);
    for (size_t channel = 0; channel < shares.size(); ++channel)
      shares[channel] += filter.by_channel[channel] / filter.energy;
  }
  const auto live = std::ranges::count_if(shares, [](double share) { return share > 0; });
  const double largest = std::ranges::max(shares);
  if (live == 0 ||
      static_cast<double>(fewest_non_zeros) <
          kLeastFilterDensity * static_cast<double>(live * std::ssize(filters->taps))) {
    return std::nullopt;
  }
  for (double& share : shares) share = std::sqrt(share / largest);
  return shares;
}

}  // namespace sunward
