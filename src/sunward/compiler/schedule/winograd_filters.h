#pragma once

#include "sunward/compiler/rewrite/winograd.h"
#include "sunward/compiler/schedule/kernel_builder.h"

namespace sunward::winograd {

/// Does in a task what `channel_shares` does when compiling, for weights that are not constant. It
/// sees them one panel after another, while they are being transformed.
class FilterMeter {
 public:
  /// Allocates its memory in `task`, and adds the statements that start it. A panel has up to
  /// `width` outputs.
  FilterMeter(KernelBuilder& builder, tile::Block& task, const WinogradShape& shape, int64_t width);

  tile::Block start_panel(int64_t columns) const;
  /// `taps` are the weights of one input for the outputs `column`, which runs along `lane`.
  tile::Block add(const std::vector<Expr>& taps, const Index& input, const Index& column,
                  const Axis& lane) const;
  tile::Block end_panel(int64_t columns) const;
  /// After the last panel. The next two can then be read.
  tile::Block finish() const;

  Expr share(const Index& channel) const { return builder_.at(shares_, {channel}); }
  /// Whether the weights are such that every patch must be computed directly.
  Expr is_unfit() const { return apply(Op::less, Expr(), total(kFaults)); }

 private:
  // Sums for each output of a panel. Those of the taps' squares follow.
  enum Row : uint8_t { kNonZeros, kFraction, kEnergy, kFirstTap };
  // Over all of the task's outputs.
  enum Total : uint8_t { kFaults, kFractions, kFewestNonZeros, kLargestShare, kLive, kTotals };

  Expr row(const Index& which, const Index& column) const {
    return builder_.at(rows_, {which, column});
  }
  Expr total(Total which) const { return builder_.at(totals_, {int64_t{which}}); }

  const KernelBuilder& builder_;
  int64_t taps_;
  int64_t inputs_;
  Axis channel_;
  tile::BufferId rows_;
  tile::BufferId by_input_;  ///< The sums of squares of each input and output.
  tile::BufferId shares_;
  tile::BufferId totals_;
};

}  // namespace sunward::winograd
