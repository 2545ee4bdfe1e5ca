// The cache-aware bound against a search of tilings, each of which really can be run.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "analysis/bound/toy_machine.h"
#include "sunward/core/base/integers.h"

namespace sunward {
namespace {

using Triple = std::array<int64_t, 3>;  // For m, n and k.

LevelTraffic traffic_of(const std::string& statements, int64_t cache_bytes,
                        const Counting& counting = {}) {
  Machine machine = toy_machine();
  machine.memories[0] = {"cache", cache_bytes, 1, 1000};
  return BoundModel(graph_of(statements), machine, CacheState::cold, counting)
      .whole()
      .traffic.back();
}

/// How often a tensor that ignores one loop is gone through: again for each turn of that loop, if a
/// loop that it uses turns inside it.
int64_t passes(size_t ignored, const std::array<size_t, 3>& order, const Triple& turns) {
  const auto* place = std::ranges::find(order, ignored);
  const bool changes =
      std::any_of(place + 1, order.end(), [&](size_t loop) { return turns[loop] > 1; });
  return changes ? turns[ignored] : 1;
}

/// In elements, for y[m, n] += x[m + tap, k] * w[tap, k, n]. The cache holds a tile of each, and
/// the last tile of y stays there.
int64_t best_tiling(const Triple& sizes, int64_t capacity, int64_t taps = 1) {
  const auto [m, n, k] = sizes;
  int64_t best = INT64_MAX;
  for (int64_t tm = 1; tm <= std::min(m, capacity); ++tm) {
    for (int64_t tn = 1; tn <= n && tm * tn < capacity; ++tn) {
      const int64_t tk = std::min(k, (capacity - (tm * tn)) / (tm + taps - 1 + (taps * tn)));
      if (tk == 0) continue;
      const Triple turns{ceil_div(m, tm), ceil_div(n, tn), ceil_div(k, tk)};
      std::array<size_t, 3> order{0, 1, 2};
      do {
        const int64_t x = (m + (turns[0] * (taps - 1))) * k * passes(1, order, turns);
        const int64_t w = taps * k * n * passes(0, order, turns);
        best = std::min(best, x + w + (m * n * ((2 * passes(2, order, turns)) - 1)) - (tm * tn));
      } while (std::ranges::next_permutation(order).found);
    }
  }
  return best;
}

std::string product(const Triple& sizes, int64_t taps = 1, const char* result = "y") {
  const auto [m, n, k] = sizes;
  return fmt::format(
      "input x: f32[{0}, {3}]\ninput w: f32[{4}, {3}, {2}]\n"
      "{5}: f32[m < {1}, n < {2}] = sum(t < {4}, k < {3}) x[m + t, k] * w[t, k, n]\n",
      m + taps - 1, m, n, k, taps, result);
}

TEST(ReuseProperty, NeverExceedsTheBestTiling) {
  std::mt19937_64 random(1);
  int binding = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const auto size = [&] { return static_cast<int64_t>(1 + (random() % (8 << (random() % 7)))); };
    const Triple sizes{size(), size(), size()};
    const auto capacity = static_cast<int64_t>(16 + (random() % 300));
    const int64_t taps = trial % 3 == 0 ? 3 : 1;
    const LevelTraffic bound = traffic_of(product(sizes, taps), 4 * capacity);
    ASSERT_GE(bound.cache_aware_bytes, bound.fused_bytes) << trial;
    ASSERT_LE(bound.cache_aware_bytes, 4.0 * best_tiling(sizes, capacity, taps)) << trial;
    binding += int{bound.cache_aware_bytes > bound.fused_bytes};
  }
  EXPECT_GT(binding, 30);
}

TEST(Reuse, IsCloseToTheBestTilingOfALargeProduct) {
  for (const Triple& sizes : {Triple{4096, 4096, 4096}, {2000, 8000, 1000}, {8192, 1024, 3000}}) {
    for (const int64_t capacity : {1 << 10, 1 << 14}) {
      const LevelTraffic bound = traffic_of(product(sizes), 4 * capacity);
      const double best = 4.0 * best_tiling(sizes, capacity);
      EXPECT_GT(bound.cache_aware_bytes, 5 * bound.fused_bytes);
      EXPECT_LE(bound.cache_aware_bytes, best);
      EXPECT_GT(bound.cache_aware_bytes, best / 1.15);
    }
  }
}

TEST(Reuse, AChainPaysForEachProduct) {
  const Triple sizes{1024, 1024, 1024};
  const std::string chain = "input v: f32[1024, 1024]\n" + product(sizes, 1, "h") + R"(
a: f32[m < 1024, n < 1024] = max(h[m, n], 0)
y: f32[m < 1024, n < 1024] = sum(k < 1024) a[m, k] * v[k, n])";
  const double one = 4.0 * best_tiling(sizes, 1024);
  EXPECT_LE(traffic_of(chain, 4096).cache_aware_bytes, 2 * one);
  EXPECT_GT(traffic_of(chain, 4096).cache_aware_bytes, 1.8 * one);
  EXPECT_EQ(traffic_of(chain, 1 << 24).cache_aware_bytes, traffic_of(chain, 1 << 24).fused_bytes);
}

TEST(Reuse, AnOperandCountsOnlyAsMuchAsWhatItIsMadeFrom) {
  const auto with_operand = [](const std::string& operand) {
    return traffic_of("input w: f32[1024, 1024]\n" + operand + R"(
y: f32[m < 1024, n < 1024] = sum(k < 1024) a[m, k] * w[k, n])",
                      4096);
  };
  const std::string start = "a: f32[m < 1024, k < 1024] = ";
  const LevelTraffic plain = with_operand("input a: f32[1024, 1024]");
  const LevelTraffic narrow =
      with_operand("input q: i8[1024, 1024]\n" + start + "f32(q[m, k]) * 0.5");
  EXPECT_NEAR(narrow.cache_aware_bytes / plain.cache_aware_bytes, 0.5, 0.01);
  const LevelTraffic signs =
      with_operand("input q: f32[1024, 1024]\n" + start + "select(q[m, k] > 0, f32(1), f32(-1))");
  EXPECT_LT(signs.cache_aware_bytes, plain.cache_aware_bytes / 5);
  const LevelTraffic cheap = with_operand("input u: f32[1024]\n" + start + "u[m] + u[k]");
  EXPECT_EQ(cheap.cache_aware_bytes, cheap.fused_bytes);
}

TEST(Reuse, ATensorTimesItselfIsNotCharged) {
  const LevelTraffic gram = traffic_of(R"(
    input x: f32[512, 512]
    y: f32[m < 512, n < 512] = sum(k < 512) x[m, k] * x[n, k])",
                                       4096);
  EXPECT_EQ(gram.cache_aware_bytes, gram.fused_bytes);
}

TEST(Reuse, ARowThatWaitsForItsSumIsReadAgain) {
  const std::string rows = R"(
    input x: f32[3, 1000]
    s: f32[i < 3] = sum(j < 1000) x[i, j]
    mean: f32[i < 3] = s[i] / 1000
    )";
  const auto extra = [&](const std::string& rest, int64_t cache_bytes) {
    const LevelTraffic bound = traffic_of(rows + rest, cache_bytes);
    return bound.cache_aware_bytes - bound.fused_bytes;
  };
  const std::string centred = ": f32[i < 3, j < 1000] = x[i, j] - mean[i]\n";
  EXPECT_EQ(extra("y" + centred, 1000), 3 * (4000 - 1000));
  EXPECT_EQ(extra("y" + centred, 4000), 0);
  // One pass gives a variance, and another row's mean can be had in time.
  EXPECT_EQ(extra("c" + centred + "y: f32[i < 3] = sum(j < 1000) c[i, j] * c[i, j]", 1000), 0);
  EXPECT_EQ(extra("y: f32[i < 3, j < 1000] = x[i, j] - mean[0]", 1000), 0);
  EXPECT_EQ(extra("y: f32[i < 3, j < 1000] = select(holds(j < 9), x[i, j] - mean[i], 0)", 1000), 0);
}

TEST(Reuse, ANarrowerPrecisionMovesLess) {
  const std::string gemm = product({2048, 2048, 2048});
  const LevelTraffic half = traffic_of(gemm, 1 << 16, {.precision = DType::bf16});
  EXPECT_NEAR(half.cache_aware_bytes / traffic_of(gemm, 1 << 16).cache_aware_bytes,
              std::pow(0.5, 1.5), 0.01);
}

}  // namespace
}  // namespace sunward
