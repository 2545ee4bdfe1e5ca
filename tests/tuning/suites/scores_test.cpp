#include "sunward/tuning/suites/scores.h"

#include <gmock/gmock.h>

#include "sunward/tuning/suites/results.h"

namespace sunward::suites {
namespace {

TEST(SolScore, IsUpstreamsFormulaWithoutItsPole) {
  EXPECT_DOUBLE_EQ(sol_score(10, 10, 2), 0.5);
  EXPECT_DOUBLE_EQ(sol_score(4, 10, 2), 1 / (1 + (2.0 / 8)));
  EXPECT_DOUBLE_EQ(sol_score(2, 10, 2), 1);
  EXPECT_DOUBLE_EQ(sol_score(1, 3, 2), 1);
  EXPECT_DOUBLE_EQ(sol_score(5, 1, 2), 0);
}

ProblemResult passed(double speedup, std::vector<std::string> labels = {}) {
  return {
      .workloads = {
          {.definition = "{}", .labels = std::move(labels), .speedup = speedup, .sol_score = 0.8}}};
}

TEST(Summary, CountsFailuresAndLeavesOutFlaggedProblems) {
  const SuiteSummary summary = summarize({passed(8),
                                          passed(0.5),
                                          passed(1000, {"degenerate"}),
                                          {.status = Status::timeout},
                                          {.status = Status::compile_error},
                                          {.status = Status::invalid_reference}});
  EXPECT_EQ(std::tie(summary.passed, summary.failed, summary.flagged), std::tuple(2, 2, 2));
  EXPECT_EQ(summary.fast_p.at(0), 0.5);
  EXPECT_EQ(summary.fast_p.at(1), 0.25);
  EXPECT_THAT(summary.speedup, testing::Optional(testing::DoubleEq(2)));
  EXPECT_THAT(summary.sol_score, testing::Optional(testing::DoubleEq(0.4)));
}

TEST(Summary, GivesAnImpossibleTimeNoSpeedup) {
  EXPECT_EQ(summarize({passed(1000, {"impossible"})}).fast_p.at(1), 0);
}

}  // namespace
}  // namespace sunward::suites
