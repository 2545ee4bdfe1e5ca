#include "sunward/tuning/optimize/winner.h"

#include <gmock/gmock.h>

#include "sunward/core/graph/text.h"

namespace sunward {
namespace {

Graph map_of(const std::string& formula) {
  return parse_graph("sunward graph 1\ninput x: f32[4096]\ny: f32[i < 4096] = " + formula +
                     "\noutput y\n");
}

TEST(Winner, MustBeRightOnInputsThatTuningNeverSaw) {
  const OptimizeOptions options{.budget = 0, .threads = 1, .is_timed = false};
  const Graph graph = map_of("x[i] + 1.0");
  const TemporaryFolder right;
  const TemporaryFolder right_near_zero;
  optimize(graph, options, right.path());
  optimize(map_of("min(x[i], 7.0) + 1.0"), options, right_near_zero.path());
  EXPECT_THAT(objection_to(right_near_zero.path(), right.path(), graph, options, 1),
              testing::Optional(testing::HasSubstr("are wrong")));
  EXPECT_THAT(objection_to(right.path(), right.path(), graph, options, 1).value_or("slower"),
              testing::HasSubstr("slower"));
}

}  // namespace
}  // namespace sunward
