// Work that a graph spells in a roundabout way: masks as values, sums of products, states in place.

#include <gtest/gtest.h>

#include <cmath>

#include "analysis/bound/toy_machine.h"

namespace sunward {
namespace {

Bound bound_of_text(const std::string& statements, const Counting& counting = {}) {
  return BoundModel(graph_of(statements), toy_machine(), CacheState::cold, counting).whole();
}

constexpr int64_t kFlopsPerPair = 3 * 2 * 2 * 4;

/// Three heads of attention, 4 wide. `masked` is a formula of the scores s[h, i, j].
Work masked_attention(int64_t tokens, const std::string& mask, const std::string& masked) {
  return bound_of_text(fmt::format(R"(
    input q: f32[3, {0}, 4]
    input k: f32[3, {0}, 4]
    input v: f32[3, {0}, 4]
    input present: bool[{0}]
    n: i64[i < {0}] = i64(i)
    {1}
    s: f32[h < 3, i < {0}, j < {0}] = sum(d < 4) q[h, i, d] * k[h, j, d]
    masked: f32[h < 3, i < {0}, j < {0}] = {2}
    top: f32[h < 3, i < {0}] = max(j < {0}) masked[h, i, j]
    p: f32[h < 3, i < {0}, j < {0}] = exp(masked[h, i, j] - top[h, i])
    y: f32[h < 3, i < {0}, d < 4] = sum(j < {0}) p[h, i, j] * v[h, j, d])",
                                   tokens, mask, masked))
      .work;
}

std::string mask_of(int64_t tokens, const std::string& formula) {
  return fmt::format("m: bool[i < {0}, j < {0}] = {1}", tokens, formula);
}

TEST(ConstantMasks, LeaveThePairsThatAVisitFinds) {
  const std::vector<std::pair<std::string, bool (*)(int, int)>> masks{
      {"abs(n[i] - n[j]) < 3", [](int i, int j) { return std::abs(i - j) < 3; }},
      {"n[i] / 4 == n[j] / 4", [](int i, int j) { return i / 4 == j / 4; }},
      {"rem(n[i] - n[j], 3) == 0", [](int i, int j) { return (i - j) % 3 == 0; }},
      {"(n[i] - n[j]) / 4 == 0", [](int i, int j) { return (i - j) / 4 == 0; }},
      {"max(n[i], 4) >= min(n[j], 7)",
       [](int i, int j) { return std::max(i, 4) >= std::min(j, 7); }},
      {"f32(n[j]) < 6.5", [](int, int j) { return j < 7; }}};
  for (const auto& [formula, holds] : masks) {
    int64_t pairs = 0;
    for (int pair = 0; pair < 100; ++pair) pairs += holds(pair / 10, pair % 10) ? 1 : 0;
    for (const char* masked :
         {"select(m[i, j], s[h, i, j], -inf)", "0.5 * s[h, i, j] + (1 - f32(m[i, j])) * -1e9",
          "s[h, i, j] + select(bit_and(m[i, j], present[j]), 0.0, -inf)"}) {
      EXPECT_EQ(masked_attention(10, mask_of(10, formula), masked).contraction_flops,
                kFlopsPerPair * pairs)
          << formula << " in " << masked;
    }
  }
}

TEST(ConstantMasks, CountAsTheSameMaskInIndicesDoes) {
  constexpr int64_t kTokens = 1 << 17;
  const Work work = masked_attention(kTokens, mask_of(kTokens, "abs(n[i] - n[j] - 1) <= 1"),
                                     "select(m[i, j], s[h, i, j], -inf)");
  EXPECT_EQ(work.contraction_flops, kFlopsPerPair * ((3 * kTokens) - 3));
  EXPECT_EQ(work, masked_attention(kTokens, "",
                                   "select(holds(j <= i and j >= i - 2), s[h, i, j], -inf)"));
}

TEST(ConstantMasks, AreNotSeenInDataInABiasOrInZerosThatStandForWeights) {
  for (const char* masked :
       {"select(present[j], s[h, i, j], -inf)", "s[h, i, j] - f32(m[i, j])",
        "select(m[i, j], s[h, i, j], 0.0)", "select(n[i] < 0, s[h, i, j], -inf)",
        "select(bit_or(m[i, j], present[j]), s[h, i, j], -inf)"}) {
    const int64_t flops =
        masked_attention(10, mask_of(10, "n[j] <= n[i]"), masked).contraction_flops;
    // A score that is replaced by zero need not be computed, but its weight is one.
    const bool drops_scores = std::string(masked).ends_with("0.0)");
    EXPECT_EQ(flops, kFlopsPerPair * (drops_scores ? 155 : 200) / 2) << masked;
  }
}

TEST(SummedProducts, AreContractionsUnlessTheProductIsWantedToo) {
  const std::string start = R"(
    input a: f32[6, 5]
    input x: f32[5]
    terms: f32[i < 6, k < 5] = a[i, k] * x[k]
    y: f32[i < 6] = sum(k < 5) terms[i, k])";
  EXPECT_EQ(bound_of_text(start).work, (Work{60, 0, 140, 24}));
  EXPECT_EQ(bound_of_text(start, {.backward = true}).work.contraction_flops, 180);
  EXPECT_EQ(bound_of_text(start + "\noutput terms").work, (Work{0, 60, 140, 144}));
}

TEST(InPlace, AScatterTouchesOnlyWhatItWritesAndItsReadersTheRest) {
  const auto work = [](const std::string& combine, int64_t rows_read) {
    return bound_of_text(fmt::format(R"(
      input cache: f32[100, 8]
      input row: f32[8]
      input at: i64[]
      next: f32[100, 8] = scatter {}(j < 8) cache[at[], i64(j)] <- row[j]
      y: f32[j < 8] = max(i < {}) next[i, j]
      output next updates cache)",
                                     combine, rows_read))
        .work;
  };
  EXPECT_EQ(work("", 100), (Work{0, 800, (99 * 32) + 32 + 8, 32 + 32}));
  EXPECT_EQ(work("", 10), (Work{0, 80, (9 * 32) + 32 + 8, 32 + 32}));
  EXPECT_EQ(work("sum", 1), (Work{0, 16, 32 + 32 + 8, 32 + 32}));
}

TEST(InPlace, AnAliasTakesNoMemory) {
  const Bound bound = bound_of_text(R"(
    input x: f32[4, 6]
    next: f32[i < 4, j < 6] = -x[i, j]
    y: f32[j < 6, i < 4] = next[i, j]
    output next updates x)");
  EXPECT_EQ(bound.work, (Work{0, 24, 96, 96}));
  EXPECT_EQ(bound.resident_bytes, 96);
}

}  // namespace
}  // namespace sunward
