#include "sunward/core/tile/interpreter.h"

#include <gmock/gmock.h>

#include <cmath>

#include "sunward/core/tile/parser.h"
#include "sunward/error.h"

namespace sunward::tile {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// `y` after two tasks of these statements. It starts as zeros.
std::vector<double> run(const std::string& body,
                        const std::vector<double>& x = {1, 2, 3, 4, 5, 6}) {
  const Array y(DType::f32, {4});
  run_kernel(
      parse_kernel("sunward tile 1\nkernel (x: f32[6], out y: f32[4]):\n grid (t < 2):\n  " + body),
      {Array::of_reals(DType::f32, {6}, x), y});
  return {y.real_at(0), y.real_at(1), y.real_at(2), y.real_at(3)};
}

auto fails_with(const std::string& text) {
  return ThrowsMessage<VerificationError>(HasSubstr(text));
}

TEST(TileInterpreter, MultipliesAMatrixByItsTranspose) {
  EXPECT_THAT(run(R"(alloc acc: f32[2] in registers
  map (n < 2 vector): acc[n] = 0
  for block in 0..2:
    mma (n < 2 vector) over (k < min(2, 3 - 2 * block)):
        acc[n] <- x[3 * t + 2 * block + k] * x[3 * n + 2 * block + k] prefetch x[k + 4096]
  copy (n < 2 vector): y[2 * t + n] = acc[n])"),
              ElementsAre(14, 32, 32, 77));
}

TEST(TileInterpreter, FollowsBranchesDomainsAndGuards) {
  EXPECT_THAT(run(R"(if t >= 1:
    map (): y[3] = 0
    reduce max () over (k < 9) where k < 4: y[3] <- x[k]
  else:
    copy (n < 3): y[n] = x[n - 1 if n >= 1])"),
              ElementsAre(0, 1, 2, 4));
}

TEST(TileInterpreter, SortsStablyWithNanLargest) {
  EXPECT_THAT(run(R"(alloc order: i64[6] in local
  sort order by x descending
  map (n < 2): y[2 * t + n] = f32(order[2 * t + n]))",
                  {2, 5, NAN, 5, 0, 1}),
              ElementsAre(2, 1, 3, 0));
}

TEST(TileInterpreter, NamesAnAccessOutsideABuffer) {
  EXPECT_THAT([] { run("copy (n < 2): y[2 * t + n] = x[5 * t + n]"); },
              fails_with("x[6], outside [6], at t = 1, n = 1"));
  EXPECT_THAT([] { run("map (): y[t - 1] = 0"); }, fails_with("y[-1]"));
  EXPECT_THAT([] { run("map (): y[t] = select(holds(t >= 1), x[t - 1], 1)"); },
              fails_with("x[-1]"));
  EXPECT_THROW(run("copy (): y[t] = x[@i64(x[5])]"), InputError);
}

TEST(TileInterpreter, NamesAReadBeforeAWrite) {
  EXPECT_THAT([] { run("reduce sum () over (k < 6): y[t] <- x[k]"); },
              fails_with("reads element 0 of y before"));
  EXPECT_THAT([] { run("map (): y[t] = y[0 if t >= 1]"); }, fails_with("at t = 1"));
  EXPECT_THAT(
      [] {
        run(R"(alloc kept: f32[] in local
  if t < 1:
    map (): kept[] = 1
  copy (): y[t] = kept[])");
      },
      fails_with("of kept before"));
}

TEST(TileInterpreter, AMaskedStoreLeavesOtherLanesAlone) {
  EXPECT_THAT(run("map (n < 4 vector): y[n] = select(holds(n == t), x[n], y[n])"),
              ElementsAre(1, 2, 0, 0));
}

TEST(TileInterpreter, TasksMayOverlapOnlyWithEqualValues) {
  EXPECT_THAT(run("copy (n < 3): y[t + n] = x[t + n]"), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT([] { run("copy (): y[0] = x[t]"); }, fails_with("which another task wrote"));
}

TEST(TileInterpreter, RefusesWrongArguments) {
  const Kernel kernel = parse_kernel("sunward tile 1\nkernel (x: f32[6]):\n grid ():\n  pass");
  EXPECT_THROW(run_kernel(kernel, {}), InputError);
  EXPECT_THROW(run_kernel(kernel, {Array(DType::f32, {5})}), InputError);
  EXPECT_THROW(run_kernel(kernel, {Array(DType::i32, {6})}), InputError);
}

}  // namespace
}  // namespace sunward::tile
