#include <cmath>

#include "sunward/core/graph/interpreter.h"
#include "support/cases.h"
#include "support/expect_close.h"
#include "tuning/optimize/compiled.h"

namespace sunward {
namespace {

using cases::Maker;
using cases::Outputs;

/// Holds `inside` from diagonal `first` to `last`.
TensorId stored_band(Maker& m, DType type, int64_t side, Range diagonals, double inside,
                     double outside) {
  const Array values(type, {side, side});
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t diagonal = (i % side) - (i / side);
    const bool is_inside = diagonal >= diagonals.min && diagonal <= diagonals.max;
    values.set(i, constant(type, is_inside ? inside : outside)->value);
  }
  return m.constant(values);
}

/// Checks the results, and gives the multiply-adds that the kernels' bounds count.
int64_t counted_multiplies(const std::function<Outputs(Maker&)>& build) {
  const auto [graph, inputs] = cases::instantiate({"masked", build});
  const TemporaryFolder folder;
  const OptimizeResult result =
      optimize(graph, options_for(graph, inputs, "native"), folder.path());
  EXPECT_TRUE(result.warnings.empty()) << result.warnings[0];
  expect_close(Model(folder.path()).run(inputs), interpret(graph, inputs));
  int64_t flops = 0;
  for (const KernelReport& kernel : result.kernels) flops += kernel.contraction_flops;
  return flops / 2;
}

constexpr int64_t kTokens = 80;

/// The same for two heads of attention, 8 wide, whose scores become weights by `weigh`.
int64_t live_multiplies(const std::function<TensorId(Maker&, TensorId)>& weigh) {
  return counted_multiplies([&](Maker& m) -> Outputs {
    const TensorId queries = m.in({2, kTokens, 8});
    const TensorId weights = weigh(m, ops::matmul(m, queries, m.in({2, 8, kTokens})));
    return {ops::matmul(m, weights, m.in({2, kTokens, 8}))};
  });
}

TEST(StoredMasks, LeaveOnlyTheLivePairs) {
  constexpr int64_t kPerPair = 32;
  constexpr int64_t kTriangle = kTokens * (kTokens + 1) / 2;
  const auto added = [](Range diagonals, double hidden) {
    return [=](Maker& m, TensorId scores) {
      const TensorId mask = stored_band(m, DType::f32, kTokens, diagonals, 0, hidden);
      return ops::softmax(m, ops::binary(m, scores, mask, Op::add), {2});
    };
  };
  const auto filled = [](Maker& m, TensorId scores) {
    const TensorId hidden = stored_band(m, DType::boolean, kTokens, {-kTokens, 0}, 0, 1);
    const TensorId fill = ops::full(m, {}, constant(DType::f32, -HUGE_VAL));
    return m.relu(ops::where(m, hidden, fill, scores));
  };
  const auto softmax_within = [](Range diagonals) {
    return [=](Maker& m, TensorId scores) {
      const TensorId shown = stored_band(m, DType::boolean, kTokens, diagonals, 1, 0);
      const TensorId fill = ops::full(m, {}, constant(DType::f32, -HUGE_VAL));
      return ops::softmax(m, ops::where(m, shown, scores, fill), {2});
    };
  };
  EXPECT_EQ(live_multiplies(softmax_within({-kTokens, 0})), kPerPair * kTriangle);
  EXPECT_EQ(live_multiplies(softmax_within({-2, 0})), kPerPair * ((3 * kTokens) - 3));
  EXPECT_EQ(live_multiplies(filled), kPerPair * kTriangle);
  EXPECT_EQ(live_multiplies(added({-kTokens, 0}, -HUGE_VAL)), kPerPair * kTriangle);
  EXPECT_EQ(live_multiplies(added({-2, 0}, -HUGE_VAL)), kPerPair * ((3 * kTokens) - 3));
  EXPECT_EQ(live_multiplies(added({-kTokens, 0}, -5)), kPerPair * kTokens * kTokens);
}

/// As torch.diag makes it.
TensorId diagonal_matrix(Maker& m) {
  const TensorId eye = stored_band(m, DType::boolean, 20, {0, 0}, 1, 0);
  return ops::where(m, eye, m.in({20}), ops::full(m, {}, Expr()));
}

TEST(StoredMasks, LeaveOtherProductsCountedInFull) {
  const auto build = [](Maker& m) -> Outputs {
    const TensorId diagonal = diagonal_matrix(m);
    const TensorId sum = m.plus(m.in({20, 20}), m.in({20, 20}));
    return {ops::matmul(m, diagonal, m.in({20, 20})), ops::matmul(m, sum, m.in({20, 20}))};
  };
  EXPECT_EQ(counted_multiplies(build), 20 * 20 * 20);
}

TEST(StoredMasks, ADiagonalNeedsNoSum) {
  for (const bool is_left : {true, false}) {
    const auto build = [&](Maker& m) -> Outputs {
      const TensorId diagonal = diagonal_matrix(m);
      const TensorId other = m.in({20, 20});
      return {is_left ? ops::matmul(m, diagonal, other) : ops::matmul(m, other, diagonal)};
    };
    EXPECT_EQ(counted_multiplies(build), 0);
  }
}

}  // namespace
}  // namespace sunward
