#include "sunward/compiler/schedule/winograd_filters.h"

#include <cmath>

#include "sunward/compiler/schedule/tiling.h"

namespace sunward::winograd {
namespace {

Expr real(double value) { return constant(DType::f32, value); }
Expr count_if(const Expr& condition) { return select(condition, real(1), real(0)); }

tile::Operation along(const Axes& axes, const Expr& target, const Expr& value) {
  return {.axes = vectorised(axes), .target = target, .value = value};
}

tile::Operation joining(Reducer reducer, const Axis& over, const Expr& target, const Expr& value) {
  return {.reduce_axes = vectorised({over}), .reducer = reducer, .target = target, .value = value};
}

}  // namespace

FilterMeter::FilterMeter(KernelBuilder& builder, tile::Block& task, const WinogradShape& shape,
                         int64_t width)
    : builder_(builder),
      taps_(shape.lines[0].taps * shape.lines[1].taps),
      inputs_(shape.inputs()),
      channel_(shape.depth.back()),
      rows_(builder.allocate(task, "sums", DType::f32, {kFirstTap + taps_, width},
                             tile::Scope::local)),
      by_input_(
          builder.allocate(task, "energies", DType::f32, {inputs_, width}, tile::Scope::local)),
      shares_(builder.allocate(task, "shares", DType::f32, {channel_.extent}, tile::Scope::local)),
      totals_(
          builder.allocate(task, "totals", DType::f32, {int64_t{kTotals}}, tile::Scope::local)) {
  task.emplace_back(along({channel_}, share(channel_.index()), real(0)));
  for (const Total which : {kFaults, kFractions, kLargestShare, kLive})
    task.emplace_back(tile::store(total(which), real(0)));
  task.emplace_back(tile::store(total(kFewestNonZeros), real(HUGE_VAL)));
}

tile::Block FilterMeter::start_panel(int64_t columns) const {
  const Axes axes{{"m", kFirstTap + taps_}, {"n", columns}};
  return {along(axes, row(axes[0].index(), axes[1].index()), real(0))};
}

tile::Block FilterMeter::add(const std::vector<Expr>& taps, const Index& input, const Index& column,
                             const Axis& lane) const {
  tile::Block block;
  const auto add_to = [&](int64_t which, const Expr& value) {
    block.emplace_back(along({lane}, row(which, column), row(which, column) + value));
  };
  Expr energy;
  Expr non_zeros;
  for (int64_t tap = 0; tap < taps_; ++tap) {
    const Expr& weight = taps[tap];
    add_to(kFirstTap + tap, weight * weight);
    energy = energy + (weight * weight);
    non_zeros = non_zeros + count_if(apply(Op::less, real(0), apply(Op::abs, weight)));
  }
  add_to(kNonZeros, non_zeros);
  // One tap stands for all: if it has only whole multiples, the direct sum is the safe choice.
  const Expr steps = taps[0] * real(kFinestWholeStep);
  add_to(kFraction, apply(Op::abs, steps - apply(Op::round, steps)));
  block.emplace_back(along({lane}, builder_.at(by_input_, {input, column}), energy));
  return block;
}

tile::Block FilterMeter::end_panel(int64_t columns) const {
  constexpr double kDeadEnergy = 1e-30;  // Its reciprocal must fit in f32.
  const Axis lane{"n", columns};
  const Index n = lane.index();
  Expr sum = row(int64_t{kFirstTap}, n);
  Expr weakest = sum;
  for (int64_t tap = 1; tap < taps_; ++tap) {
    sum = sum + row(kFirstTap + tap, n);
    weakest = apply(Op::min, weakest, row(kFirstTap + tap, n));
  }
  const Expr energy = row(int64_t{kEnergy}, n);
  const auto unless_dead = [&](const Expr& value, double otherwise) {
    return select(apply(Op::less, energy, real(kDeadEnergy)), real(otherwise), value);
  };
  const Expr is_fit = apply(Op::bit_and, apply(Op::less, energy, real(kMostFilterEnergy)),
                            apply(Op::less, real(0), weakest));
  const Axis other_tap{"tap", inputs_ / channel_.extent.value()};
  const Index input = (other_tap.index() * channel_.extent) + channel_.index();
  tile::Operation add_shares = joining(Reducer::sum, lane, share(channel_.index()),
                                       builder_.at(by_input_, {input, n}) * energy);
  add_shares.axes = serial({other_tap, channel_});
  return {
      along({lane}, energy, sum),
      joining(Reducer::sum, lane, total(kFaults), unless_dead(select(is_fit, real(0), real(1)), 0)),
      joining(Reducer::sum, lane, total(kFractions), row(int64_t{kFraction}, n)),
      joining(Reducer::min, lane, total(kFewestNonZeros),
              unless_dead(row(int64_t{kNonZeros}, n), HUGE_VAL)),
      along({lane}, energy, unless_dead(real(1) / energy, 0)),
      add_shares};
}

tile::Block FilterMeter::finish() const {
  const Expr own = share(channel_.index());
  const int64_t window = taps_ * inputs_ / channel_.extent.value();
  const Expr needed = total(kLive) * real(kLeastFilterDensity * static_cast<double>(window));
  const Expr faults = count_if(apply(Op::less, total(kFewestNonZeros), needed)) +
                      count_if(apply(Op::equal, total(kFractions), real(0)));
  return {joining(Reducer::max, channel_, total(kLargestShare), own),
          joining(Reducer::sum, channel_, total(kLive), count_if(apply(Op::less, real(0), own))),
          tile::store(total(kFaults), total(kFaults) + faults),
          along({channel_}, own, apply(Op::sqrt, own / total(kLargestShare)))};
}

}  // namespace sunward::winograd
