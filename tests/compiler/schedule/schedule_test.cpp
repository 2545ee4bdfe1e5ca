#include "sunward/compiler/schedule/schedule.h"

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/tile/interpreter.h"
#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"
#include "support/random_model.h"
#include "support/run_plan.h"
#include "support/wander.h"

namespace sunward {
namespace {

using cases::wander;

class Schedules : public testing::TestWithParam<cases::Case> {};

// The tile interpreter also refuses stray accesses, unwritten reads and races between tasks.
TEST_P(Schedules, AreRightAfterSeveralTuningSteps) {
  const auto [graph, inputs] = cases::instantiate(GetParam());
  const Plan plan = make_plan(graph, 1, Algorithms::fastest, {}, {DotProducts::pairs});
  const std::vector<Array> expected = interpret(graph, inputs);
  std::mt19937 random(3);
  for (int round = 0; round < (whole_sweeps() ? 40 : 4); ++round) {
    Hardware hardware{4 << (round % 3), round % 2 == 0 ? 32 : 16, 1 << 17, 1 + (round % 4)};
    hardware.narrow = known_isas()[(round + GetParam().name.size()) % known_isas().size()].narrow;
    const auto tuned = [&](const Problem& problem) {
      return build_kernel(problem, wander(problem, round % 5, random));
    };
    expect_close(run_plan(plan, hardware, inputs, tuned), expected);
  }
}

TEST_P(Schedules, AreRightForScalableVectors) {
  const auto [graph, inputs] = cases::instantiate(GetParam());
  std::mt19937 random(3);
  const auto tuned = [&](const Problem& problem) {
    const Schedule schedule = wander(problem, 2, random);
    ScheduledKernel scheduled = build_kernel(problem, schedule);
    EXPECT_EQ(scheduled.kernel.lmul, schedule["lmul"]);
    return scheduled;
  };
  const Hardware hardware{.lanes = 8, .registers = 32, .threads = 2, .scalable = true};
  expect_close(run_plan(make_plan(graph, 1), hardware, inputs, tuned), interpret(graph, inputs));
}

TEST_P(Schedules, PrintAndParseBack) {
  const auto [graph, inputs] = cases::instantiate(GetParam());
  const auto through_text = [](const Problem& problem) {
    ScheduledKernel scheduled = build_kernel(problem, default_schedule(problem));
    scheduled.kernel = tile::parse_kernel(tile::print_kernel(scheduled.kernel));
    return scheduled;
  };
  expect_close(run_plan(make_plan(graph, 1), {8, 16, 1 << 17, 2}, inputs, through_text),
               interpret(graph, inputs));
}

TEST(SchedulesWithRanges, AreRightAtAnySizeAfterTuningAndPrinting) {
  std::mt19937 random(7);
  for (int seed = 0; seed < (whole_sweeps() ? 300 : 24); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = cases::RandomModel(seed, cases::RandomModel::Sizes::ranges).build();
    const auto sizes = cases::random_sizes(graph, random);
    Substitution values;
    for (const SizeSymbol& symbol : graph.symbols) values[symbol.variable] = sizes.at(symbol.name);
    const auto tuned = [&](const Problem& problem) {
      ScheduledKernel scheduled = build_kernel(problem, wander(problem, seed % 3, random));
      scheduled.kernel = tile::parse_kernel(tile::print_kernel(scheduled.kernel));
      return scheduled;
    };
    const Graph fixed = specialize(graph, sizes);
    const std::vector<Array> inputs = cases::random_inputs(fixed);
    const Hardware hardware{4 << (seed % 3), seed % 2 == 0 ? 32 : 16, 1 << 17, 1 + (seed % 4)};
    expect_close(run_plan(make_plan(graph, 1), hardware, inputs, tuned, values),
                 interpret(fixed, inputs));
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, Schedules, testing::ValuesIn(cases::cpu_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sunward
