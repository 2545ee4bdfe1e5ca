#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "sunward/systems/fleet/simulation.h"
#include "support/expect_close.h"

namespace sunward::fleet {
namespace {

struct Case {
  Problem problem;
  Worth worth;
  std::vector<int> robots;
};

/// The first task also has a safety model. The servers differ in speed.
Case random_case(std::mt19937& random, int servers, int tasks, int most_robots) {
  const auto between = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  Case own;
  for (int task = 0; task < tasks; ++task) {
    const auto model = static_cast<size_t>(task);
    own.problem.streams.push_back(
        {model, {Role::action, model, 60, between(2, 8), between(0.07, 0.2)}});
    if (task == 0)
      own.problem.streams.push_back({0, {Role::safety, static_cast<size_t>(tasks), 10, 10, 0.06}});
    own.worth.emplace_back(kRateLevels, between(0.3, 2));
    own.robots.push_back(1 + static_cast<int>(random() % most_robots));
  }
  for (int server = 0; server < servers; ++server) {
    std::vector<BatchTimes>& times = own.problem.times.emplace_back();
    for (int model = 0; model <= tasks; ++model) {
      const double first = model < tasks ? between(0.008, 0.02) : 0.004;
      times.push_back(interpolated({{1, first}, {8, first * between(1.2, 5)}}, 8));
    }
  }
  return own;
}

/// Every division of three streams between two servers.
bool fits_somehow(const Case& own, const std::vector<double>& rates) {
  const std::vector all{own.robots[0], own.robots[0], own.robots[1]};
  for (int code = 0; code < (all[0] + 1) * (all[1] + 1) * (all[2] + 1); ++code) {
    std::vector<int> first(3);
    std::vector<int> second(3);
    for (int i = 0, rest = code; i < 3; rest /= all[i++] + 1)
      second[i] = all[i] - (first[i] = rest % (all[i] + 1));
    if (fit_server(own.problem, 0, first, all, rates) &&
        fit_server(own.problem, 1, second, all, rates))
      return true;
  }
  return false;
}

double best_by_brute_force(const Case& own) {
  double best = 0;
  for (int code = kRateLevels * kRateLevels; code-- > 0;) {
    const std::vector rates{rate_at(own.problem.streams[0].stage, code / kRateLevels), 10.0,
                            rate_at(own.problem.streams[2].stage, code % kRateLevels)};
    const double work =
        (own.robots[0] * rates[0] * own.worth[0][0]) + (own.robots[1] * rates[2] * own.worth[1][0]);
    if (work > best && fits_somehow(own, rates)) best = work;
  }
  return best;
}

TEST(FleetPlanner, EqualsBruteForceOnSmallCases) {
  std::mt19937 random(0);
  int constrained = 0;
  for (int trial = 0; trial < (whole_sweeps() ? 300 : 12); ++trial) {
    const Case own = random_case(random, 2, 2, 5);
    const std::optional<Plan> plan = plan_rates(own.problem, own.worth, own.robots);
    EXPECT_NEAR(plan ? plan->work : 0, best_by_brute_force(own), 1e-9) << trial;
    constrained += plan && plan->rates[0] + plan->rates[2] < 120 ? 1 : 0;
  }
  EXPECT_GE(constrained, 4);
}

// The simulation knows nothing of the planner's test of deadlines.
TEST(FleetPlanner, KeepsItsDeadlinesWhenPlayed) {
  std::mt19937 random(1);
  for (int trial = 0; trial < (whole_sweeps() ? 1000 : 40); ++trial) {
    const Case own = random_case(random, 1 + (trial % 4), 1 + (trial % 3), 40);
    const Plan plan = plan_fleet(own.problem, own.worth, own.robots);
    ASSERT_GT(plan.work, 0);
    const std::vector<Outcome> outcomes =
        simulate(own.problem, plan, {.seconds = 5, .jitter = 0.2});
    for (size_t i = 0; i < outcomes.size(); ++i) {
      const double planned = plan.robots[own.problem.streams[i].task] * plan.rates[i];
      EXPECT_NEAR(outcomes[i].requests, planned, 0.5) << trial;
      EXPECT_GE(outcomes[i].timely, 0.99 * outcomes[i].requests) << trial << " " << i;
    }
  }
}

TEST(FleetSimulation, KeepsRobotsThatStartTogetherInAConvoy) {
  // One robot runs alone for 20 ms. The other three then take 60 ms, and they go on by turns.
  const Problem problem{{{0, {Role::action, 0, 100, 100, 0.07}}}, {{{0.02, 0.04, 0.06, 0.08}}}};
  const Plan plan{.robots = {4}, .rates = {100}};
  const Outcome outcome =
      simulate(problem, plan, {.warm_up = 1, .jitter = 0, .is_controlled = false, .stagger = 0})[0];
  EXPECT_NEAR(outcome.requests, 50, 0.2);
  EXPECT_EQ(outcome.timely, 0);
}

TEST(FleetSimulation, LetsARobotThatWaitsLoseTurns) {
  const Problem problem{{{0, {Role::action, 0, 10, 10, 1}}}, {{{0.2}}, {{0.2}}, {{0.2}}}};
  const Plan plan{{1}, {10}, Placement(3, {{.robots = 1, .batch = 1}})};
  EXPECT_NEAR(simulate(problem, plan, {})[0].timely, 10, 0.1);
  EXPECT_NEAR(simulate(problem, plan, {.robots_wait = true})[0].timely, 5, 0.1);
  EXPECT_NEAR(simulate(problem, plan, {.transit = 0.05, .robots_wait = true})[0].timely, 4, 0.1);
  EXPECT_NEAR(simulate(problem, plan, {.handling = 0.05, .robots_wait = true})[0].timely, 4, 0.1);
}

TEST(FleetPlanner, SaysHowManyFitAndWhy) {
  // With no batches, 10 ms and the headroom leave 80 requests a second.
  Problem problem{{{0, {Role::action, 0, 10, 4, 0.1}}}, {{{0.01}}}};
  Room room = find_room(problem, {1});
  EXPECT_EQ(std::tuple(room.at_least_rates, room.at_full_rates, room.is_limited_by_deadline),
            std::tuple(20, 8, false));
  problem.streams[0].stage.deadline = 0.015;
  room = find_room(problem, {1});
  EXPECT_EQ(std::pair(room.at_least_rates, room.is_limited_by_deadline), std::pair(0, true));
}

TEST(FleetBatcher, PutsPlannedRequestsFirstAndDropsHopelessOnes) {
  const Problem problem{{{0, {Role::action, 0, 10, 10, 0.1}}}, {{{0.02, 0.03, 0.06}}}};
  Batcher batcher(problem, true);
  batcher.follow({{{.robots = 3, .batch = 3}}});
  for (const Request& request :
       {Request{1, 0, 0}, {2, 0, 0.04}, {3, 0, 0.05, false}, {4, 0, 0.06}, {5, 0, 0.07}})
    batcher.add(request);
  const auto next = [&](double now) { return batcher.next(0, now).value_or(Batch()).requests; };
  EXPECT_THAT(next(0.09), testing::ElementsAre(2, 4));  // A third would make 2 late.
  EXPECT_THAT(next(0.115), testing::ElementsAre(5, 3));
  EXPECT_THAT(next(0.15), testing::IsEmpty());
}

TEST(FleetPacer, GivesOneTurnInEachPeriod) {
  Pacer pacer;
  pacer.plan(10, 1, 4);
  EXPECT_TRUE(pacer.take_turn(7.03));
  EXPECT_NEAR(pacer.next_turn(7.05), 7.125, 1e-9);
  EXPECT_FALSE(pacer.take_turn(7.06));
  EXPECT_TRUE(pacer.take_turn(7.12));
}

/// Each step's chunk and index, or a dash.
std::string played(Mode mode, double latency) {
  Controller controller({.mode = mode, .latency = latency, .horizon = 3});
  std::string text;
  for (int step = 0; step < 9; ++step) {
    if (controller.should_ask()) controller.ask(latency);
    const std::optional<Controller::Action> action = controller.act();
    text += action ? static_cast<char>('a' + action->chunk) + std::to_string(action->index) : "-";
  }
  return text;
}

TEST(FleetController, RunsEachMode) {
  EXPECT_EQ(played(Mode::sync, 0.1), "--a0a1a2--b0b1");
  EXPECT_EQ(played(Mode::lazy, 0.051), "--a2a3a4b2b3b4c2");
  EXPECT_EQ(played(Mode::continuous, 0.1), "--a2a3b2b3c2c3d2");
  EXPECT_EQ(played(Mode::sync, 0), played(Mode::lazy, 0));
  EXPECT_EQ(played(Mode::continuous, 0), "a0b0c0d0e0f0g0h0i0");
}

}  // namespace
}  // namespace sunward::fleet
