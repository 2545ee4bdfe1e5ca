#include <gmock/gmock.h>

#include <random>

#include "sunward/core/tile/interpreter.h"
#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"
#include "sunward/error.h"

namespace sunward::tile {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

const std::string kEveryStatement = R"(sunward tile 1
kernel (x: f32[4096], ids: i64[6], w: f16[8, 64], out y: f32[4096]):
  grid (i < 4, j < 2):
    alloc acc: f32[6, 64] in registers
    map (m < 6 unrolled, n < 64 vector): acc[m, n] = 0.0
    for k in 2..min(i + 3, 5):
      alloc panel: f32[32, 64] in local
      copy (r < k + 1, n < 64 vector): panel[r, n] = x[32 * n + r - 1 if 32 * n + r - 1 >= 0]
      mma (m < 6 unrolled, n < 64 vector) over (r < 3): acc[m, n] <- panel[r, n] * f32(w[@ids[m], n]) prefetch x[r + 4096] prefetch x[k]
      prefetch x[k + 64]
    unrolled for m in 0..6:
      if j - 1 >= 0:
        alloc panel: f32[32, 64] in local
        if i - 1 >= 0:
          pass
      else:
        reduce max () over (n < 64 vector) where n - 1 >= 0: y[6 * i + m] <- -acc[m, n]
    alloc order: i64[6] in local
    sort order by ids descending
)";

std::string complaint(const std::string& text) {
  try {
    parse_kernel(text, "k.tile");
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

const std::string kStart = "sunward tile 1\nkernel (x: f32[8], out y: f32[8]):\n  grid (i < 2):\n";

TEST(TileText, PrintsWhatItReads) {
  const Kernel kernel = parse_kernel(kEveryStatement);
  EXPECT_EQ(print_kernel(kernel), kEveryStatement);
  EXPECT_EQ(kernel.parameter_count(), 4);
  EXPECT_EQ(kernel.buffers.size(), 7);
  EXPECT_EQ(kernel.task_count(), 8);
}

TEST(TileText, ReadsTabsCommentsAndContinuedLines) {
  const Kernel kernel = parse_kernel(
      "sunward tile 1\r\nkernel (out y: i32[2]):  # note\r\n\tgrid ():\r\n\r\n"
      "\t\tmap (n < 2):\r\n\t\t\ty[n] = 3\r\n");
  EXPECT_THAT(print_kernel(kernel), HasSubstr("    map (n < 2): y[n] = i32(3)\n"));
}

TEST(TileText, BuffersWithOneNameStayApart) {
  Kernel kernel = parse_kernel(kStart + "    copy (): y[i] = x[i]\n");
  kernel.buffers[1].name = "x";
  EXPECT_THAT(print_kernel(parse_kernel(print_kernel(kernel))), HasSubstr("x_[i] = x[i]"));
}

TEST(TileText, ErrorsGiveTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"map (): x[i] = 0", "only read"},
      {"map (): y[n] = 0", "'n' is not an axis"},
      {"map (): y[i if i >= 1] = 0", "no guard"},
      {"map (): y[i] = i", "add a cast"},
      {"map (i < 2): y[i] = 0", "already in use"},
      {"map (m < 2 vector, n < 4 vector): y[n] = 0", "at most one vector axis"},
      {"map (n < i + 1 unrolled): y[n] = 0", "must be numbers"},
      {"copy (): y[i] = -x[i]", "single load"},
      {"mma () over (k < 2): y[i] <- x[k]", "takes a product"},
      {"reduce argmax () over (k < 2): y[i] <- x[k]", "sum, product, min or max"},
      {"reduce sum () over (k < 2): y[i] = x[k]", "'<-'"},
      {"for k in i - 1..4:", "below 0"},
      {"for k in 0..4:", "indented block"},
      {"alloc x: f32[8] in local", "another buffer"},
      {"alloc t: f32[8] in cache", "shared, local or registers"},
      {"sort y by x", "first of i64"},
      {"fence", "expected alloc, for"},
  };
  for (const auto& [statement, cause] : cases) {
    EXPECT_THAT(complaint(kStart + "    " + statement),
                AllOf(HasSubstr("k.tile:4: "), HasSubstr(cause)));
  }
  EXPECT_THAT(complaint(kStart + "    pass\n     pass"), HasSubstr(":5: this line is indented"));
  EXPECT_THAT(complaint(kStart + "    pass\npass"), HasSubstr(":5: this line is outside"));
  EXPECT_THAT(complaint(kStart + "   if i >= 1:\n    alloc t: f32[] in local\n   map (): t[] = 1"),
              HasSubstr(":6: 't' is not defined"));
  EXPECT_THAT(complaint("sunward graph 1"), HasSubstr("not a .tile file"));
}

TEST(TileText, RefusesEndlessNesting) {
  std::string text = kStart;
  for (size_t depth = 4; depth < 400; ++depth) text += std::string(depth, ' ') + "if i >= 1:\n";
  EXPECT_THAT(complaint(text), HasSubstr("nested more than"));
}

TEST(TileText, DamagedTextIsRefusedOrPrintsBack) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string text = kEveryStatement;
    const std::string patch = text.substr(random() % text.size(), round % 4);
    text.replace(random() % text.size(), round % 3, patch);
    if (!complaint(text).empty()) {
      ++refused;
      continue;
    }
    const std::string printed = print_kernel(parse_kernel(text));
    ASSERT_EQ(print_kernel(parse_kernel(printed)), printed);
  }
  EXPECT_GT(refused, 500);
}

TEST(TileText, TakesAnIntegerFromDataAsABound) {
  const Kernel written = parse_kernel(R"(sunward tile 1
kernel (lengths: i32[2], x: f32[2, 4], out y: f32[2]):
  grid (b < 2):
    let n = lengths[b] in 0..4
    map (): y[b] = 0.0
    for k in 0..n:
      map (): y[b] = y[b] + x[b, k]
)");
  for (const Kernel& kernel : {written, parse_kernel(print_kernel(written))}) {
    const Array y(DType::f32, {2});
    run_kernel(kernel, {Array::of_integers(DType::i32, {2}, {3, 1}),
                        Array::of_reals(DType::f32, {2, 4}, {1, 2, 4, 8, 16, 32, 64, 128}), y});
    EXPECT_EQ(y.real_at(0), 7);
    EXPECT_EQ(y.real_at(1), 16);
  }
}

}  // namespace
}  // namespace sunward::tile
