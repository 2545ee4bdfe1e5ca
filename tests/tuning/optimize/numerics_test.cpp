#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "sunward/core/graph/text.h"
#include "tuning/optimize/compiled.h"
#include "tuning/optimize/riscv_model.h"

namespace sunward {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Numerics : public testing::TestWithParam<Target> {
 protected:
  /// Compiles a graph's text, and gives its outputs for these inputs.
  static std::vector<Values> run(const std::string& text, const std::vector<Values>& values);
};

INSTANTIATE_TEST_SUITE_P(Targets, Numerics, testing::Values(Target::cpu, Target::rvv),
                         [](const auto& which) { return std::string(name_of(which.param)); });

std::vector<Values> Numerics::run(const std::string& text, const std::vector<Values>& values) {
  const Graph graph = parse_graph("sunward graph 1\n" + text + "\n", "test.graph");
  std::vector<Array> inputs;
  for (const TensorId id : graph.inputs) {
    const Tensor& tensor = graph.tensor(id);
    inputs.push_back(Array::of_reals(tensor.type, to_dims(tensor.shape), values.at(inputs.size())));
  }
  std::vector<Values> outputs;
  for (const Array& array : GetParam() == Target::rvv
                                ? RiscvModel(riscv_program(graph)).run(256, inputs)
                                : compile_and_run(graph, inputs)) {
    Values& output = outputs.emplace_back();
    for (int64_t i = 0; i < array.size(); ++i) output.push_back(array.real_at(i));
  }
  return outputs;
}

TEST_P(Numerics, MaximaKeepANaNAtAnyPositionAndIgnoreUnusedLanes) {
  Values diagonal(40 * 40, -5);
  for (size_t i = 0; i < 40; ++i) diagonal[i * 41] = NAN;
  const auto outputs = run(R"(input x: f32[40, 40]
rows: f32[i < 40] = max(k < 40) x[i, k]
columns: f32[i < 40] = min(k < 40) x[k, i]
pairs: f32[i < 40] = max(x[i, i], 2.0) + max(2.0, x[i, i])
clean: f32[] = max(k < 19) x[0, k + 1]
output rows
output columns
output pairs
output clean)",
                           {diagonal});
  for (size_t i = 0; i < 3; ++i) EXPECT_THAT(outputs[i], Each(IsNan()));
  EXPECT_THAT(outputs[3], ElementsAre(-5));
}

TEST_P(Numerics, NothingIsSimplifiedAwayAroundInfinities) {
  const auto outputs = run(R"(input x: f32[3]
product: f32[i < 3] = x[i] * 0.0
difference: f32[i < 3] = x[i] - x[i]
output product
output difference)",
                           {{kInfinity, NAN, 5}});
  EXPECT_THAT(outputs, Each(ElementsAre(IsNan(), IsNan(), 0)));
}

TEST_P(Numerics, LongSumsKeepTheirPrecision) {
  const auto outputs = run(R"(input x: f32[2]
input short: bf16[8192]
outer: f32[i < 2] = sum(k < 33554432) x[i]
narrow: bf16[] = sum(k < 8192) short[k]
output outer
output narrow)",
                           {{1, 1}, Values(8192, 1)});
  EXPECT_THAT(outputs, ElementsAre(Each(33554432), ElementsAre(8192)));
}

TEST_P(Numerics, IntegersNeverTrapAndCastsRound) {
  const auto outputs = run(R"(input a: i32[4]
input b: i32[4]
input x: f32[4]
quotient: i32[i < 4] = a[i] / b[i]
rest: i32[i < 4] = rem(a[i], b[i])
half: f32[i < 4] = f32(f16(x[i]))
whole: i16[i < 4] = i16(x[i])
output quotient
output rest
output half
output whole)",
                           {{5, -2147483648.0, -9, 9}, {0, -1, 4, -4}, {2049, 70000, -1e-7, -2.5}});
  EXPECT_THAT(outputs[0], ElementsAre(0, -2147483648.0, -2, -2));
  EXPECT_THAT(outputs[1], ElementsAre(0, 0, -1, 1));
  EXPECT_THAT(outputs[2], ElementsAre(2048, kInfinity, -0x1p-23, -2.5));
  EXPECT_THAT(outputs[3], ElementsAre(2049, 32767, 0, -2));
}

TEST_P(Numerics, AnIndexOutOfRangeIsAnError) {
  const std::string gather = R"(input ids: i64[2]
const table: f32[4, 20] = random(1, 0, 1)
y: f32[i < 2, j < 20] = table[@ids[i], j]
output y)";
  for (const double id : {4.0, -1.0, 1e15}) EXPECT_THROW(run(gather, {{0, id}}), InputError);
}

TEST_P(Numerics, ARequirementFailsTheCall) {
  const std::string guarded = R"(input x: f32[2]
const entry: i32[1] = [0]
check: i32[] = entry[@i64(x[1] > 9.0)]
y: f32[i < 2] = x[i] + 1.0
output y
require check "x is too large")";
  EXPECT_THAT(run(guarded, {{1, 2}}), ElementsAre(ElementsAre(2, 3)));
  EXPECT_THROW(run(guarded, {{1, 10}}), InputError);
}

TEST_P(Numerics, OnlyASumFusesItsProducts) {
  const Values x(19, 1 + 0x1p-12);
  const auto outputs = run(R"(input x: f32[19]
input z: f32[19]
square: f32[i < 19] = x[i] * x[i]
y: f32[i < 19] = square[i] - z[i]
output y)",
                           {x, Values(19, 1 + 0x1p-11)});
  EXPECT_THAT(outputs[0], Each(0));
}

TEST_P(Numerics, ATermOutsideTheDomainIsNeverMultiplied) {
  Values b(20 * 20, 1);
  b[(7 * 20) + 3] = -kInfinity;
  const auto outputs = run(R"(input a: f32[20, 20]
input b: f32[20, 20]
y: f32[i < 20, j < 20] = sum(k < 20) a[i, k] * b[k, j] where k <= i
output y)",
                           {Values(20 * 20, -1), b});
  for (int i = 0; i < 20 * 20; ++i) {
    const int row = i / 20;
    EXPECT_EQ(outputs[0][i], i % 20 == 3 && row >= 7 ? kInfinity : -1 - row) << i;
  }
}

TEST_P(Numerics, VectorFunctionsAreWithinAFewUnitsInTheLastPlace) {
  Values x{0, kInfinity, -kInfinity, NAN, 1e-42, 3e38, -3e38, 88.7, 88.8, -1};
  for (int i = -40000; i < 40000; ++i) {
    x.push_back(static_cast<float>(
        i % 2 == 0 ? i / 4000.0 : std::copysign(std::exp((-std::abs(i) / 500.0) + 5), i)));
  }
  const std::vector<std::pair<std::string, double (*)(double)>> functions{
      {"exp", std::exp},   {"expm1", std::expm1}, {"log", std::log},  {"log1p", std::log1p},
      {"tanh", std::tanh}, {"erf", std::erf},     {"erfc", std::erfc}};
  std::string text = fmt::format("input x: f32[{}]\n", x.size());
  for (const auto& [name, function] : functions) {
    text += fmt::format("y_{0}: f32[i < {1}] = {0}(x[i])\noutput y_{0}\n", name, x.size());
  }
  const auto outputs = run(text, {x});
  for (size_t f = 0; f < functions.size(); ++f) {
    for (size_t i = 0; i < x.size(); ++i) {
      const double expected = static_cast<float>(functions[f].second(static_cast<float>(x[i])));
      const double slack = std::isfinite(expected) ? (6e-7 * std::abs(expected)) + 2e-45 : 0;
      ASSERT_THAT(outputs[f][i], testing::NanSensitiveDoubleNear(expected, slack))
          << functions[f].first << " of " << x[i];
    }
  }
}

}  // namespace
}  // namespace sunward
