// Generated kernels against the assertions that their graphs give.

#include <gtest/gtest.h>

#include "sunward/check/check.h"
#include "support/expect_close.h"
#include "support/kernels.h"

namespace sunward::check {
namespace {

constexpr double kPatience = 120;

const Hardware kRiscV{.lanes = 8, .registers = 32, .threads = 2, .scalable = true};
const Hardware kPlainGpu{.device = DeviceLimits{.units = 8, .most_threads = 64}};

void expect_proved(const Graph& graph, const Hardware& hardware, int steps) {
  for (const tile::Kernel& kernel : cases::generated_kernels(graph, hardware, steps)) {
    const CheckResult result = check_kernel(kernel, kPatience);
    EXPECT_EQ(result.verdict, Verdict::proved)
        << result.reason << (result.counterexample ? result.counterexample->text("") : "") << "\n"
        << tile::print_kernel(kernel);
  }
}

using Generated = testing::TestWithParam<cases::Case>;

TEST_P(Generated, KernelsAreProved) {
  const Graph graph = cases::instantiate(GetParam()).graph;
  expect_proved(graph, cases::kCpu, 0);
  expect_proved(graph, cases::kGpu, 0);
  if (!whole_sweeps()) return;
  for (const Hardware& hardware : {cases::kCpu, cases::kGpu, kRiscV, kPlainGpu})
    expect_proved(graph, hardware, 3);
}

INSTANTIATE_TEST_SUITE_P(Cases, Generated, testing::ValuesIn(cases::all_cases()),
                         testing::PrintToStringParamName());

TEST(Examples, AreProvedAtTheirFullSizesWithoutWarnings) {
  for (const auto& [name, small] : cases::kSmallExamples) {
    const CheckResult result = check_kernel(cases::example_kernel(name), kPatience);
    EXPECT_EQ(result.verdict, Verdict::proved) << name << ": " << result.reason;
    EXPECT_GE(result.assertions, 4) << name;
    EXPECT_TRUE(result.warnings.empty()) << name;
  }
}

}  // namespace
}  // namespace sunward::check
