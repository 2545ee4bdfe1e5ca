#include "sunward/compiler/lower/strip_mine.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"

namespace sunward::tile {
namespace {

using testing::HasSubstr;
using testing::Not;

/// For registers of 8 lanes.
std::string strips_of(const std::string& body) {
  return print_kernel(strip_mine(parse_kernel(R"(sunward tile 1
lmul 8
kernel (x: f32[8, 200], ids: i32[200], out y: f32[8, 200], out z: i32[8, 200]):
  grid ():)" + body),
                                 8));
}

std::string product_of(int rows, std::string_view finish) {
  return fmt::format(R"(
    alloc acc: f32[{0}, 200] in registers
    map (m < {0} unrolled, n < 200 vector): acc[m, n] = 0.0
    mma (m < {0} unrolled, n < 200 vector) over (k < 8): acc[m, n] <- x[m, k] * x[k, n]
    map (m < {0} unrolled, n < 200 vector): {1}
)",
                     rows, finish);
}

TEST(StripMine, PutsOneStripAroundATilesWholeLife) {
  const std::string text = strips_of(product_of(6, "y[m, n] = acc[m, n]"));
  EXPECT_THAT(text, HasSubstr("for lane_m4 in 0..200:\n      alloc acc: f32[6, 1] in registers"));
  EXPECT_EQ(text.find("for lane"), text.rfind("for lane"));
  EXPECT_LT(text.find("prefetch x[5, k]"), text.find("acc[0, 0] + "));
}

TEST(StripMine, TakesTheLargestLmulThatFitsAndIsNeeded) {
  EXPECT_THAT(strips_of(product_of(3, "y[m, n] = acc[m, n]")), HasSubstr("lane_m8"));
  EXPECT_THAT(strips_of(product_of(8, "y[m, n] = acc[m, n]")), HasSubstr("lane_m2"));
  EXPECT_THAT(strips_of("\n    copy (n < 16 vector): y[0, n] = x[0, n]\n"), HasSubstr("lane_m2"));
}

TEST(StripMine, KeepsAProductOnLanesWhenItsEpilogueIsScalar) {
  const std::string text = strips_of(product_of(6, "z[m, n] = i32(acc[m, n]) + ids[n]"));
  EXPECT_THAT(text, HasSubstr("alloc acc: f32[6, 200] in local"));
  EXPECT_THAT(text, HasSubstr("x[k, lane_m4]"));
  EXPECT_THAT(text, HasSubstr("for n in 0..200:"));
}

TEST(StripMine, DoesNotJoinStatementsThatPassValuesBetweenLanes) {
  EXPECT_THAT(strips_of(R"(
    alloc t: f32[100] in registers
    copy (n < 100 vector): t[n] = x[0, n]
    copy (n < 100 vector): y[0, n] = t[n]
    map (n < 100 vector): y[1, n] = t[n] + y[0, 99 - n]
)"),
              HasSubstr("alloc t: f32[100] in local"));
}

TEST(StripMine, SplitsOffBordersInPlaceOfMaskingThem) {
  const std::string text =
      strips_of("\n    copy (n < 200 vector): y[0, n] = x[0, n - 1 if n >= 1]\n");
  EXPECT_THAT(text, HasSubstr("for lane_m8 in 0..199:"));
  EXPECT_THAT(text, Not(HasSubstr(" if ")));
}

}  // namespace
}  // namespace sunward::tile
