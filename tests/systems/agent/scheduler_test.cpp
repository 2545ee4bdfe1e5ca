#include "sunward/systems/agent/run/scheduler.h"

#include <gtest/gtest.h>

#include "sunward/systems/agent/check/checker.h"

namespace sunward::agent {
namespace {

constexpr const char* kEightReads = "for i in [1, 2, 3, 4, 5, 6, 7, 8]: read(id=i)";

class Scheduler : public testing::Test {
 protected:
  /// One call in ten takes `slow`. Each that runs beside it adds `crowding`.
  void learn(double usual, double slow, double crowding = 0) {
    for (int i = 0; i < 100; ++i) {
      const double others = i / 10 % 2;
      for (const char* name : {"read", "write"})
        history_.add_latency(name, (i % 10 == 0 ? slow : usual) + crowding * others, others);
      for (const char* name : {History::kOpen, History::kOpenFirst})
        history_.add_latency(name, 0.01 + crowding * others, others);
    }
  }

  Forecast choice_for(const std::string& source) {
    const Plan plan = check_plan(source, tools_, tools_.start);
    EXPECT_FALSE(plan.objection);
    const Estimate all = estimate(plan.program, history_, {});
    return all.forecasts[all.chosen];
  }

  const Toolset tools_ = read_tools(parse_json(R"([
      {"name": "read", "inputSchema": {"properties": {"id": {}}}, "annotations": {"readOnlyHint": true}},
      {"name": "write", "inputSchema": {"properties": {"id": {}}}}])"));
  History history_;
};

TEST_F(Scheduler, ReadsFanOut) {
  learn(1, 1);
  const Forecast chosen = choice_for(kEightReads);
  EXPECT_EQ(chosen.schedule.text(), "parallel over 4 contexts");
  EXPECT_NEAR(chosen.mean_seconds, 2.01, 1e-9);
}

TEST_F(Scheduler, NotWhereTheyOnlyShareACore) {
  learn(1, 1, 1);
  EXPECT_NEAR(history_.crowding(), 1, 1e-9);
  EXPECT_EQ(choice_for(kEightReads).schedule.text(), "serial");
}

TEST_F(Scheduler, ASlowTailIsHedged) {
  learn(1, 21);
  const Forecast chosen = choice_for("read(id=1)\nread(id=2)\nread(id=3)");
  EXPECT_NEAR(chosen.schedule.hedge_seconds.at("read"), 1.1, 1e-9);
  // A slow call is overtaken at 2.11 s, unless its hedge is slow too.
  EXPECT_NEAR(chosen.mean_seconds, 3 * (0.9 + 0.09 * 2.11 + 0.01 * 21), 0.5);
}

TEST_F(Scheduler, ActionsAreNeitherHedgedNorRunAhead) {
  learn(1, 21);
  EXPECT_EQ(choice_for("for i in [1, 2, 3, 4]: write(id=i)").schedule.text(), "serial");
}

}  // namespace
}  // namespace sunward::agent
