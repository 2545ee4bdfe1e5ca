#include "sunward/compiler/rewrite/plan.h"

#include "sunward/core/graph/interpreter.h"
#include "support/cases.h"
#include "support/expect_close.h"

namespace sunward {
namespace {

std::string families_of(const Plan& plan) {
  std::string text;
  for (const Group& group : plan.groups) {
    text += (text.empty() ? "" : " ") + std::string(name_of(group.family));
  }
  return text;
}

TEST(Plan, KeepsTheMeaningOfEveryCase) {
  for (const cases::Case& which : cases::cpu_cases()) {
    SCOPED_TRACE(which.name);
    const auto [graph, inputs] = cases::instantiate(which);
    const Plan plan = make_plan(graph, 1);
    validate(plan.graph);
    expect_close(interpret(plan.graph, inputs), interpret(graph, inputs));
  }
}

TEST(Plan, FusesAnEncoderBlockIntoSixKernels) {
  EXPECT_EQ(families_of(make_plan(cases::instantiate("encoder_block").graph, 1)),
            "contraction contraction contraction attention contraction row");
}

TEST(Plan, FusesCausalAttention) {
  const Plan plan = make_plan(cases::instantiate("causal_grouped_attention").graph, 1);
  // The map joins the heads into a row-major output.
  EXPECT_EQ(families_of(plan), "attention map");
}

TEST(Plan, TakesWinogradUnlessToldNotTo) {
  const Graph graph = cases::instantiate("winograd_both_sides").graph;
  // The maps move the channels of inputs and outputs.
  EXPECT_EQ(families_of(make_plan(graph, 1)), "map winograd map winograd map winograd map");
  std::set<LayerId> all_layers;
  for (const Node& node : graph.nodes) all_layers.insert(node.layers.begin(), node.layers.end());
  EXPECT_EQ(families_of(make_plan(graph, 1, Algorithms::fastest, all_layers)),
            families_of(make_plan(graph, 1, Algorithms::direct)));
  EXPECT_EQ(families_of(make_plan(graph, 1, Algorithms::direct)).find("winograd"),
            std::string::npos);
}

TEST(Plan, TakesWinogradForOtherWindowsAndRanks) {
  const Plan plan = make_plan(cases::instantiate("winograd_of_other_windows").graph, 1);
  // The third convolution is of a sequence.
  EXPECT_EQ(std::ranges::count(plan.groups, Family::winograd, &Group::family), 2);
}

TEST(Plan, ReadsALongRowOnceForItsMeanAndVariance) {
  const Plan plan = make_plan(cases::instantiate("long_variances").graph, 1);
  const auto reads_the_row = [&](const Stage& stage) {
    return stage.node.reduce() != nullptr &&
           std::ranges::count(stage.node.inputs(), plan.graph.inputs[0]) > 0;
  };
  // For the mean, its correction and the variance.
  EXPECT_EQ(std::ranges::count_if(plan.groups[0].stages, reads_the_row), 3);
}

TEST(Plan, FoldsBatchNormIntoWeightsAndKeepsChannelsInnermost) {
  const Plan plan = make_plan(cases::instantiate("residual_block").graph, 1, Algorithms::direct);
  int convolutions = 0;
  for (const Group& group : plan.groups) {
    if (group.family != Family::contraction) continue;
    ++convolutions;
    const Node& epilogue = group.stages.back().node;
    EXPECT_EQ(plan.layouts[epilogue.output].order.back(), 1);
    for (const Expr& part : post_order(epilogue.body)) EXPECT_FALSE(part->is(Op::mul));
  }
  EXPECT_EQ(convolutions, 2);
}

TEST(Plan, TilesAConvolutionToFewChannels) {
  const Plan plan = make_plan(cases::instantiate("transposed_then_few_channels").graph, 1);
  for (const Group& group : plan.groups) EXPECT_NE(group.family, Family::row);
}

}  // namespace
}  // namespace sunward
