#include "sunward/tuning/verify/step_checker.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/core/graph/text.h"

namespace sunward {
namespace {

/// The verdict on the interpreter's own result for the model, after `spoil` has changed each value.
std::optional<std::string> verdict(const std::string& nodes,
                                   const std::function<double(double, int64_t)>& spoil) {
  const Graph graph = parse_graph(
      "sunward graph 1\ninput x: f32[40, 4096]\n" + nodes + "\noutput y\n", "test.graph");
  const auto inputs = example_inputs(ports_of(graph, graph.inputs), example_limits(graph));
  const Array result = interpret(graph, inputs)[0];
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, {.real = spoil(result.real_at(i), i)});
  const auto steps =
      trace_steps(graph, {{{graph.outputs[0], {}, row_major_strides(result.dims())}}});
  return StepChecker(graph, steps, inputs)
      .after_step(0, [&](const Slot&, DType, const Dims&) { return result; }, true);
}

const std::string kSoftmax = R"(
total: f32[i < 40] = sum(k < 4096) exp(x[i, k])
y: f32[i < 40, j < 4096] = exp(x[i, j]) / total[i])";

TEST(StepChecker, AcceptsRounding) {
  EXPECT_EQ(verdict(kSoftmax, [](double y, int64_t) { return y * (1 + 2e-6); }), std::nullopt);
}

TEST(StepChecker, RefusesSmallAndLocalFaults) {
  const std::vector<std::function<double(double, int64_t)>> faults{
      [](double, int64_t) { return 0.0; },
      [](double, int64_t) { return 1.0 / 4096; },
      [](double y, int64_t) { return y * 1.001; },
      [](double y, int64_t i) { return i % 4096 == 4095 ? 0 : y; },
      [](double y, int64_t i) { return i / 4096 == 39 ? NAN : y; },
      [](double y, int64_t i) { return i == 0 ? INFINITY : y; }};
  for (const auto& fault : faults) {
    EXPECT_THAT(verdict(kSoftmax, fault).value_or(""),
                testing::HasSubstr("fp64 interpreter gives"));
  }
}

TEST(StepChecker, IsNotBlindedByAHugeMask) {
  const std::string masked = "y: f32[i < 40, j < 64] = select(holds(j <= 40), x[i, j], -3e38)";
  EXPECT_NE(verdict(masked, [](double y, int64_t) { return y + 0.01; }), std::nullopt);
}

TEST(StepChecker, AllowsForTheModelsOwnCancellation) {
  const std::string cancels = "y: f32[i < 40, j < 64] = (x[i, j] + 30000.0) - 30000.0";
  const auto in_f32 = [](double y, int64_t) { return static_cast<float>(y + 30000) - 30000.0; };
  EXPECT_EQ(verdict(cancels, in_f32), std::nullopt);
  EXPECT_NE(verdict(cancels, [](double y, int64_t) { return y + 0.1; }), std::nullopt);
}

TEST(StepChecker, AllowsForApproximateFunctionsWhereTheyCancel) {
  const std::string tail = "y: f32[i < 40, j < 64] = 1.0 + erf(0.1 * x[i, j] - 3.5)";
  EXPECT_EQ(verdict(tail, [](double y, int64_t) { return y - 6e-7; }), std::nullopt);
  EXPECT_NE(verdict(tail, [](double y, int64_t) { return y - 2e-5; }), std::nullopt);
}

TEST(Samples, ReachBothBordersOfEveryDimension) {
  const Dims dims{3, 64, 56, 56};
  const Dims strides = row_major_strides(dims);
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    std::multiset<int64_t> seen;
    for (const int64_t offset : sample_offsets(dims))
      seen.insert(offset / strides[dim] % dims[dim]);
    EXPECT_GT(seen.count(0), 10);
    EXPECT_GT(seen.count(dims[dim] - 1), 10);
  }
}

TEST(ExampleInputs, TakeTheirRangeFromGathers) {
  const Graph graph = parse_graph(R"(sunward graph 1
input ids: i32[64]
input mask: i64[64]
const table: f32[1000] = random(1, 0, 1)
shifted: i64[t < 64] = i64(ids[t]) + 2
y: f32[t < 64] = table[@shifted[t]] * f32(mask[t])
output y
)",
                                  "test.graph");
  EXPECT_THAT(example_limits(graph), testing::ElementsAre(500, 2));
}

}  // namespace
}  // namespace sunward
