// Times are made up here. bench/causes.py plants bottlenecks in kernels that really run.

#include "sunward/analysis/profile/causes.h"

#include <gmock/gmock.h>

#include "sunward/analysis/profile/comparison.h"

namespace sunward::profile {
namespace {

using enum Reading;
using testing::HasSubstr;

Machine four_cores(double bytes_per_second = 1e10) {
  return {.name = "four cores",
          .threads = 4,
          .engines = {{"core", 4, {{DType::f32, 25e9, 25e9}}, 1e10}},
          .memories = {{"L2", 1 << 20, 4, 1e11}, {"DRAM", int64_t{1} << 34, 1, bytes_per_second}}};
}

/// It reads a gigabyte, which takes 0.1 s.
Observation stream(double seconds, std::map<Reading, double> readings = {}, Habits habits = {}) {
  return {.name = "stream",
          .seconds = seconds,
          .readings = std::move(readings),
          .demand = Demand{{0, 1000, 1'000'000'000, 0}, {}, {1e9, 0, 0}},
          .habits = habits};
}

Observation product(double seconds) {
  return {
      .name = "product",
      .seconds = seconds,
      .demand = Demand{{10'000'000'000, 0, 1000, 1000}, {{DType::f32, {5e9}}}, {1000, 0, 1000}}};
}

Finding on_cpu(const Observation& kernel) { return diagnose(kernel, {four_cores(), 2e-6}); }

Cause on_gpu(std::map<Reading, double> readings, double seconds = 1e-3) {
  readings.try_emplace(units, 100);
  return diagnose({.seconds = seconds, .readings = readings}, {{}, 3e-6, 0, true}).cause;
}

TEST(Causes, WithoutCounters) {
  EXPECT_EQ(on_cpu(stream(0.12)).cause, Cause::memory_bandwidth);
  EXPECT_EQ(on_cpu(product(0.12)).cause, Cause::arithmetic);
  EXPECT_EQ(on_cpu(stream(1, {{unused_line_bytes, 15e9}})).cause, Cause::cache_misuse);
  EXPECT_EQ(on_cpu(stream(1, {{alone_seconds, 3.8}})).cause, Cause::instruction_issue);
  EXPECT_EQ(on_cpu(stream(1, {{alone_seconds, 1.05}})).cause, Cause::parallelism);
  EXPECT_EQ(on_cpu(stream(1, {{tasks, 1}})).cause, Cause::parallelism);
  EXPECT_EQ(on_cpu(stream(1, {}, {.gathers = true})).cause, Cause::latency);
  EXPECT_EQ(on_cpu(stream(0.12, {}, {.only_copies = true})).cause, Cause::layout_copies);
  EXPECT_EQ(on_cpu({.seconds = 3e-3, .calls = 1000}).cause, Cause::launch_overhead);
  EXPECT_EQ(on_cpu({.seconds = 1}).cause, Cause::unknown);
}

TEST(Causes, PageFaultsAreSetAsideAndNamed) {
  const Finding finding = on_cpu(stream(0.7, {{retained_seconds, 0.12}}));
  EXPECT_EQ(finding.cause, Cause::memory_bandwidth);
  EXPECT_THAT(finding.evidence, HasSubstr("page faults add 580 ms"));
}

TEST(Causes, AProductAtHalfWidthIsStillArithmetic) {
  EXPECT_EQ(on_cpu(product(0.25)).cause, Cause::arithmetic);
  EXPECT_EQ(on_cpu(product(1)).cause, Cause::instruction_issue);
}

TEST(Causes, ADisturbedRunOnAllThreadsIsSetAside) {
  EXPECT_EQ(on_cpu(stream(0.7, {{retained_seconds, 0.6}, {alone_seconds, 0.2}})).cause,
            Cause::memory_bandwidth);
}

TEST(Causes, IssueIsShownAgainstTheMachinesBalance) {
  EXPECT_THAT(on_cpu(stream(1, {{counted_instructions, 2e10}})).evidence,
              HasSubstr("20 instructions for each byte, where the machine's balance is 4"));
}

TEST(Causes, FromAGpusCounters) {
  EXPECT_EQ(on_gpu({{dram_share, 0.9}, {compute_share, 0.2}}), Cause::memory_bandwidth);
  EXPECT_EQ(on_gpu({{dram_share, 0.9}, {sector_use, 0.125}}), Cause::cache_misuse);
  EXPECT_EQ(on_gpu({{dram_share, 0.02}, {memory_share, 0.98}, {compute_share, 0.98}}),
            Cause::cache_misuse);
  EXPECT_EQ(on_gpu({{dram_share, 0.2}, {pipe_share, 0.85}, {issue_share, 0.9}}), Cause::arithmetic);
  EXPECT_EQ(on_gpu({{dram_share, 0.2}, {compute_share, 0.9}, {issue_share, 0.3}}),
            Cause::arithmetic);
  EXPECT_EQ(on_gpu({{dram_share, 0.3}, {compute_share, 0.8}, {issue_share, 0.8}}),
            Cause::instruction_issue);
  EXPECT_EQ(on_gpu({{dram_share, 0.1}, {tasks, 8}}), Cause::parallelism);
  EXPECT_EQ(on_gpu({{dram_share, 0.1}, {tasks, 8000}, {occupancy, 0.1}}), Cause::latency);
  EXPECT_EQ(on_gpu({{dram_share, 0.01}}, 2e-6), Cause::launch_overhead);
}

TEST(Comparison, SaysWhyMoreBandwidthBoughtLess) {
  const auto run = [](double bandwidth, double seconds) {
    Observation decoding = stream(0.4, {{alone_seconds, 1.6}});
    decoding.name = "decode";
    return make_profile({.kernels = {stream(seconds), decoding}}, four_cores(bandwidth), {},
                        CacheState::warm);
  };
  const Comparison comparison = compare(run(1e10, 0.1), run(2e10, 0.05));
  EXPECT_DOUBLE_EQ(comparison.speedup, 0.5 / 0.45);
  EXPECT_EQ(comparison.explanation,
            "Bandwidth is 2.00x, but it limited 20% of the earlier time, so alone it buys at most "
            "1.11x. Now 89% of the time goes to instruction issue.");
  ASSERT_EQ(comparison.changes.size(), 2);
  EXPECT_EQ(comparison.changes[0].explanation, "still memory bandwidth, whose ceiling is 2.00x");
}

}  // namespace
}  // namespace sunward::profile
