#include "sunward/analysis/measure/timing.h"

#include <gmock/gmock.h>

#include <numeric>

#include "sunward/error.h"

namespace sunward {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::SizeIs;

Ratio ratio_of_one_to(int count) {
  std::vector<double> times(count);
  std::iota(times.rbegin(), times.rend(), 1);
  return paired_ratio(times, std::vector<double>(count, 1));
}

TEST(Median, TakesTheMiddle) {
  EXPECT_EQ(median({9, 1, 2}), 2);
  EXPECT_EQ(median({9, 1, 2, 3}), 2.5);
  EXPECT_THROW(median({}), Error);
}

TEST(PairedRatio, HasTheSignTestsInterval) {
  for (const auto& [count, rank] : {std::pair{1, 1}, {7, 1}, {8, 2}, {20, 6}, {100, 42}}) {
    const Ratio ratio = ratio_of_one_to(count);
    EXPECT_EQ(ratio.median, (count + 1) / 2.0);
    EXPECT_EQ(ratio.low, rank);
    EXPECT_EQ(ratio.high, count + 1 - rank);
  }
  EXPECT_NEAR(ratio_of_one_to(10000).low, 5000 - (1.645 * 50), 1);
}

TEST(PairedRatio, NeedsPairs) {
  EXPECT_THROW(paired_ratio({1, 2}, {1}), Error);
  EXPECT_THROW(paired_ratio({}, {}), Error);
}

class Interleaving : public testing::Test {
 protected:
  std::function<void()> taking(double seconds, char name = '?') {
    return [=, this] {
      time += seconds * (1 + (drift * time));
      order += name;
    };
  }

  double time = 0;
  double drift = 0;
  std::string order;
  std::function<double()> clock = [this] { return time; };
};

TEST_F(Interleaving, WarmsUpAndTakesTurnsToGoFirst) {
  time_interleaved({taking(1, 'a'), taking(1, 'b')}, {.min_rounds = 3}, clock);
  EXPECT_EQ(order, "ababbaab");
}

TEST_F(Interleaving, StopsAtEitherLimit) {
  EXPECT_THAT(time_interleaved({taking(1)}, {.seconds = 10}, clock), Each(SizeIs(9)));
  EXPECT_THAT(time_interleaved({taking(1)}, {.max_rounds = 7, .seconds = 99}, clock),
              Each(SizeIs(7)));
}

TEST_F(Interleaving, RepeatsQuickCalls) {
  const auto times = time_interleaved({taking(1e-6)}, {.max_rounds = 5}, clock);
  EXPECT_THAT(times.at(0), Each(DoubleNear(1e-6, 1e-12)));
  EXPECT_GE(order.size(), 5U * 100);
}

TEST_F(Interleaving, CancelsDrift) {
  drift = 0.01;
  const auto times = time_interleaved({taking(0.9), taking(1)}, {.min_rounds = 50}, clock);
  EXPECT_GT(times[1].back(), 2 * times[1].front());
  EXPECT_NEAR(paired_ratio(times[0], times[1]).median, 0.9, 0.005);
}

}  // namespace
}  // namespace sunward
