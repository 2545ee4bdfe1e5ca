#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/passes.h"
#include "support/run_plan.h"

namespace sunward {
namespace {

using cases::Maker;
using cases::Outputs;

cases::Instance enlarging(const Dims& dims, int64_t channels, const ops::Window& window) {
  return cases::instantiate(
      {"enlarging", [=](Maker& m) -> Outputs {
         Dims filter{dims[1], channels};
         for (const ops::WindowDim& dim : window) filter.push_back(dim.size);
         const TensorId x = m.in(dims);
         const TensorId w = m.weights(filter);
         return {ops::transposed_convolution(m, x, w, m.weights({channels}), window, 1)};
       }});
}

bool always(const Node& /*node*/) { return true; }

/// If it does, the results must be the same.
bool merges(const Dims& dims, int64_t channels, const ops::Window& window) {
  const auto [graph, inputs] = enlarging(dims, channels, window);
  const std::optional<Graph> merged = merge_phases(graph, always);
  if (!merged) return false;
  validate(*merged);
  expect_close(interpret(*merged, inputs), interpret(graph, inputs));
  return true;
}

TEST(MergePhases, KeepsTheResultsForEachWindowAndPadding) {
  for (const int64_t pad : {0, 1, 2, 3})
    EXPECT_TRUE(merges({1, 36, 17, 18}, 9, {{4, 2, 1, pad, 1}, {4, 2, 1, 3 - pad, pad}})) << pad;
  EXPECT_TRUE(merges({1, 16, 15, 16}, 4, Maker::window(6, 2, 2)));
  EXPECT_TRUE(merges({2, 36, 12, 13}, 6, {{6, 3, 1, 2, 2}, {4, 2, 1, 1, 1}}));
  EXPECT_TRUE(merges({1, 18, 3, 13, 13}, 5, ops::Window(3, {4, 2, 1, 1, 1})));
}

TEST(MergePhases, LeavesUnequalWindowsAndSequences) {
  EXPECT_FALSE(merges({1, 24, 15, 16}, 6, {{5, 2, 1, 2, 1}, {6, 2, 1, 0, 3}}));
  EXPECT_FALSE(merges({2, 48, 40}, 24, {{6, 2, 1, 2, 2}}));
}

TEST(MergePhases, NeedsAGain) {
  EXPECT_FALSE(merges({1, 36, 17, 18}, 9, Maker::window(2, 2, 0)));
  EXPECT_FALSE(merges({1, 36, 17, 18}, 9, Maker::window(3, 2, 1)));
  EXPECT_FALSE(merges({1, 8, 17, 18}, 9, Maker::window(4, 2, 1)));
  const Graph graph = enlarging({1, 36, 17, 18}, 9, Maker::window(4, 2, 1)).graph;
  EXPECT_FALSE(make_plan(graph, 1, Algorithms::direct).has_less_work);
  EXPECT_TRUE(make_plan(graph, 1).has_less_work);
  EXPECT_TRUE(merge_phases(cases::instantiate("merged_phases").graph, always));
}

}  // namespace
}  // namespace sunward
