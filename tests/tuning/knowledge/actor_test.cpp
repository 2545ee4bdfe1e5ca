#include "sunward/tuning/knowledge/actor.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "sunward/tuning/knowledge/starter.h"

namespace sunward::knowledge {
namespace {

class Acting : public testing::Test {
 protected:
  void observe(const State& state, const Schedule& after, double ratio, Outcome outcome) {
    beliefs.add(Trial{state, action_between(start, after), start, after, outcome, ratio});
  }

  std::vector<Choice> ranked() { return Actor(beliefs).rank(subject, {{deeper}, {wider}}); }

  Schedule start = parse_schedule("depth=64 task_tiles=4 vectors=2").value();
  Schedule deeper = start.with("depth", 128);
  Schedule wider = start.with("vectors", 4).with("task_tiles", 2);
  State here{{"simd", "cpu avx2", "here"}, "kernel", "contraction", "latency", {128, 256, 512}, 2};
  Subject subject{here, start, 2, 1};
  Beliefs beliefs;
};

TEST_F(Acting, NamesAMoveByItsCause) {
  EXPECT_EQ(action_between(start, wider), "vectors up");
  EXPECT_EQ(action_between(start, start.with("task_tiles", 2)), "task_tiles down");
}

TEST_F(Acting, TakesAdviceFromOtherHardwareUntilItHasItsOwn) {
  State far = here;
  far.place = {"simd", "rvv", "a board"};
  for (int i = 0; i < 3; ++i) observe(far, wider, 0.85, Outcome::kept);
  EXPECT_EQ(ranked()[0].schedule, wider);
  observe(here, wider, 1.2, Outcome::dropped);
  observe(here, deeper, 0.9, Outcome::kept);
  EXPECT_EQ(ranked()[0].schedule, deeper);
  EXPECT_GT(beliefs.estimate(here, start, wider).ratio, 1);
}

TEST_F(Acting, AvoidsWhatFailedTwiceUntilItGains) {
  for (const char* kernel : {"a", "b"}) {
    EXPECT_EQ(ranked().size(), 2);
    here.kernel = kernel;
    observe(here, wider, 1, Outcome::failed);
  }
  EXPECT_EQ(ranked().size(), 1);
  observe(here, wider, 0.9, Outcome::kept);
  EXPECT_EQ(ranked().size(), 2);
}

TEST_F(Acting, ObeysANoteOnlyWhileItStands) {
  const Note first{"cpu avx2", "contraction", "depth up", "it spills"};
  Note second{.target = "cpu avx2",
              .family = "contraction",
              .text = "it was noise",
              .replaces = first.id()};
  beliefs.add(first);
  EXPECT_EQ(ranked().size(), 1);
  beliefs.add(second);
  EXPECT_EQ(ranked().size(), 2);
  second.is_retracted = true;
  EXPECT_EQ(standing({first, second}).at(0).text, "it spills");
}

TEST_F(Acting, LeavesKernelsThatAreNearTheirBoundOrSmallOrStuck) {
  const Choice choice = ranked()[0];
  EXPECT_GT(worth_of(subject, choice, 4), 0);
  EXPECT_EQ(worth_of(subject, choice, 1e5), 0);
  EXPECT_EQ(worth_of({here, start, 1.02, 1}, choice, 4), 0);
  subject.misses = 50;
  EXPECT_EQ(worth_of(subject, choice, 4), 0);
}

TEST(Starter, HasGainsAndLossesAndIsNotLocal) {
  const std::vector<Trial> trials = starter_trials();
  EXPECT_GT(std::ranges::count(trials, Outcome::kept, &Trial::outcome), 0);
  EXPECT_GT(std::ranges::count(trials, Outcome::dropped, &Trial::outcome), 0);
  EXPECT_EQ(std::ranges::count(trials, true, &Trial::is_local), 0);
}

}  // namespace
}  // namespace sunward::knowledge
