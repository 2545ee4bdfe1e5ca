#include "sunward/compiler/lower/lower.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "sunward/compiler/lower/strip_mine.h"
#include "sunward/core/tile/interpreter.h"
#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"

namespace sunward::tile {
namespace {

/// The bytes of the last parameter, after a run on small whole numbers.
std::string run(const Kernel& kernel) {
  std::vector<Array> arguments;
  for (size_t i = 0; i < kernel.parameter_count(); ++i) {
    const Array& array = arguments.emplace_back(DType::f32, to_dims(kernel.buffers[i].shape));
    for (int64_t j = 0; j < array.size(); ++j) array.set(j, {.real = (j * 7 % 11) - 12.0});
  }
  run_kernel(kernel, arguments);
  const Array& result = arguments.back();
  return {reinterpret_cast<const char*>(result.data()), static_cast<size_t>(result.byte_size())};
}

/// On small whole numbers every order of summing is exact, so lowering must change no bit.
void expect_same_after_lowering(const std::string& text) {
  const Kernel kernel = parse_kernel(text);
  EXPECT_EQ(run(strip_mine(kernel, 4)), run(kernel)) << print_kernel(strip_mine(kernel, 4));
  for (const int64_t lanes : {4, 8, 16}) {
    Kernel lowered = lower_for_cpu(kernel, lanes);
    SCOPED_TRACE(print_kernel(lowered));
    EXPECT_EQ(run(lowered), run(kernel));
    for_each_statement(lowered.body, [&](Statement& statement) {
      const auto* operation = std::get_if<Operation>(&statement);
      if (operation == nullptr) return;
      EXPECT_LE(operation->axes.size() + operation->reduce_axes.size(), 1);
      for (const TileAxis& own : operation->axes) EXPECT_LE(own.axis.extent.value(), lanes);
    });
  }
}

TEST(Lower, KeepsGuardedMapsAndReductionsOfEveryLength) {
  for (int length = 1; length <= 83; length += length < 20 ? 1 : 7) {
    expect_same_after_lowering(fmt::format(R"(sunward tile 1
kernel (x: f32[3, {0}], out y: f32[{0} + 9]):
  grid ():
    map (n < {0} + 9 vector): y[n] = x[1, n - 3 if n >= 3 and n < {0} + 3] * 2.0
    reduce sum (m < 3) over (k < {0} vector) where k - m >= 0: y[m] <- x[m, k]
    reduce max (n < {0} vector) over (k < 3 unrolled) where n - k >= 0: y[n + 3] <- x[k, n - k]
)",
                                           length));
  }
}

/// How many loops over streams the body gets if `y` is streamed. The results must not change.
size_t loops_in_streams(const std::string& body) {
  Kernel kernel = parse_kernel(
      "sunward tile 1\nkernel (x: f32[6, 2048], out y: f32[6, 2048]):\n  grid ():\n" + body);
  kernel.buffers[1].is_streamed = true;
  EXPECT_TRUE(run(interleave_streams(kernel, 8)) == run(kernel));
  Kernel interleaved = interleave_streams(kernel, 16);
  EXPECT_TRUE(run(interleaved) == run(kernel)) << print_kernel(interleaved);
  size_t count = 0;
  for_each_statement(interleaved.body, [&](Statement& statement) {
    const auto* operation = std::get_if<Operation>(&statement);
    count += operation != nullptr && operation->axes.size() == 2 ? 1 : 0;
  });
  return count;
}

TEST(InterleaveStreams, SharesRowsOrColumnsAmongStreams) {
  for (const int rows : {1, 2, 3, 4, 5}) {
    EXPECT_EQ(loops_in_streams(fmt::format(R"(
    for i in 1..{}:
      map (n < 2048 vector): y[i, n] = x[i - 1, n] * x[0, 2047 - n]
)",
                                           rows + 1)),
              1);
  }
}

TEST(InterleaveStreams, LeavesShortUnevenAndOverlappingMaps) {
  EXPECT_EQ(loops_in_streams("    map (n < 1024 vector): y[0, n] = x[0, n]\n"), 0);
  EXPECT_EQ(loops_in_streams("    map (n < 2032 vector): y[0, n] = x[0, n]\n"), 0);
  EXPECT_EQ(loops_in_streams(R"(
    for i in 0..4:
      map (n < 1024 vector): y[0, n + 16 * i] = x[i, n]
)"),
            0);
}

TEST(InterleaveStreams, StoresARowBetweenTheNextOnesExponentials) {
  const auto softmax = [](const std::string& turns, const std::string& first) {
    return loops_in_streams(fmt::format(R"(
    alloc t: f32[2048] in local
    alloc s: f32[1] in local
    for i in {}:
      {}
      map (n < 2048 vector): t[n] = exp(x[i, n])
      map (m < 1): s[m] = 0.0
      reduce sum (m < 1) over (n < 2048 vector): s[m] <- t[n]
      map (n < 2048 vector): y[i, n] = t[n] / s[0]
)",
                                        turns, first));
  };
  // The exponentials, the late store, and the store of the last turn.
  EXPECT_EQ(softmax("0..6", "pass"), 3);
  EXPECT_EQ(softmax("2..5", "pass"), 3);
  // A late store would read what the next turn has overwritten, or overwrite what it has stored.
  EXPECT_EQ(softmax("0..6", "map (m < 1): s[m] = 1.0"), 1);
  EXPECT_EQ(softmax("1..6", "map (m < 1): y[i - 1, m] = 1.0"), 1);
}

}  // namespace
}  // namespace sunward::tile
