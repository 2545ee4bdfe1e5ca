#include "sunward/analysis/measure/load.h"

#include <gtest/gtest.h>

namespace sunward {
namespace {

/// It is read every microsecond, and after every thousandth time not for `pause`.
double lost_with_pauses_of(double pause) {
  double time = 0;
  int reads = 0;
  return share_of_time_lost(0.05, [&] { return time += ++reads % 1000 == 0 ? pause : 1e-6; });
}

TEST(Load, IsTheTimeThatOthersTake) {
  EXPECT_NEAR(lost_with_pauses_of(1e-3), 0.5, 0.02);
  EXPECT_EQ(lost_with_pauses_of(20e-6), 0);
}

}  // namespace
}  // namespace sunward
