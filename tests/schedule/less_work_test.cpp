#include "sunward/rewrite/access.h"
#include "sunward/rewrite/passes.h"
#include "support/run_plan.h"

namespace sunward {
namespace {

using cases::Maker;
using cases::Outputs;

int64_t multiplies_in(const Graph& graph) {
  int64_t count = 0;
  for (const Node& node : graph.nodes) {
    if (node.reduce() != nullptr && node.body->is(Op::mul)) count += point_count(node.all_axes());
  }
  return count;
}

TEST(MoveSums, SavesMostMultipliesAndKeepsTheResults) {
  const auto [graph, inputs] = cases::instantiate("sums_after_products");
  const Plan plan = make_plan(graph, 1);
  EXPECT_TRUE(plan.has_less_work);
  EXPECT_LT(8 * multiplies_in(plan.graph), multiplies_in(graph));
  validate(plan.graph);
  expect_close(interpret(plan.graph, inputs), interpret(graph, inputs));
  EXPECT_FALSE(make_plan(graph, 1, Algorithms::direct).has_less_work);
}

TEST(MoveSums, StopsAtWhatIsNotLinearOrIsNeededAnyway) {
  const auto moves = [](const std::function<Outputs(Maker&, TensorId)>& rest) {
    const auto build = [&](Maker& m) { return rest(m, m.linear(m.in({9, 20}), 32)); };
    return make_plan(cases::instantiate({"sum", build}).graph, 1).has_less_work;
  };
  EXPECT_TRUE(moves([](Maker& m, TensorId y) -> Outputs { return {ops::mean(m, y, {{1}})}; }));
  EXPECT_FALSE(moves([](Maker& m, TensorId y) -> Outputs { return {ops::mean(m, y, {{1}}), y}; }));
  EXPECT_FALSE(
      moves([](Maker& m, TensorId y) -> Outputs { return {ops::mean(m, m.relu(y), {{1}})}; }));
  EXPECT_FALSE(moves([](Maker& m, TensorId y) -> Outputs {
    return {ops::mean(m, ops::binary(m, y, y, Op::mul), {{1}})};
  }));
}

cases::Instance product_of(int64_t rows, int64_t depth, int64_t columns) {
  return cases::instantiate({"product", [=](Maker& m) -> Outputs {
                               const TensorId left = m.in({rows, depth});
                               return {ops::matmul(m, left, m.in({depth, columns}))};
                             }});
}

TEST(Strassen, SavesAnEighthAndKeepsTheResults) {
  const auto [graph, inputs] = product_of(12, 18, 38);
  const Graph halved = use_strassen(graph, 12).value();
  validate(halved);
  EXPECT_EQ(8 * multiplies_in(halved), 7 * multiplies_in(graph));
  const auto untuned = [](const Problem& problem) {
    return build_kernel(problem, default_schedule(problem));
  };
  expect_close(run_plan(make_plan(halved, 1), {8, 16, 1 << 17, 2}, inputs, untuned),
               interpret(graph, inputs));
}

TEST(Strassen, NeedsLargeEvenSides) {
  EXPECT_FALSE(use_strassen(product_of(12, 18, 38).graph, 14));
  EXPECT_FALSE(use_strassen(product_of(12, 19, 38).graph, 12));
}

}  // namespace
}  // namespace sunward
