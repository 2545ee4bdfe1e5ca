#include "sunward/core/graph/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using Valuation = std::array<int64_t, 4>;  // i, j, k and the size n

/// A formula, beside the plain arithmetic that it should equal.
struct Twin {
  Index index;
  std::function<int64_t(const Valuation&)> value;
};

const Index& size_n() {
  static const Index n = Index::symbol("n", {1, 5});
  return n;
}

Twin random_twin(std::mt19937& random, int depth) {
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  if (depth == 0) {
    const std::array leaves{Index::axis("i", 12), Index::axis("j", 4), Index::axis("k", size_n())};
    const int64_t which = between(0, 3);
    const int64_t number = between(-9, 9);
    if (which == 3) return {number, [=](const Valuation&) { return number; }};
    return {leaves.at(which), [=](const Valuation& p) { return p.at(which); }};
  }
  const Twin a = random_twin(random, depth - 1);
  const Twin b = random_twin(random, static_cast<int>(between(0, depth - 1)));
  const int64_t number = std::array{2, 3, 4, 6, 8, 12}.at(between(0, 5));
  const int64_t form = between(0, 5);
  const Index factor = form > 1 ? Index(number) : size_n() * (form == 0 ? number : 1) + form;
  const auto factor_at = [=](const Valuation& p) {
    return form > 1 ? number : (p[3] * (form == 0 ? number : 1)) + form;
  };
  const auto x = a.value;
  const auto y = b.value;
  switch (between(0, 6)) {
    case 0: return {a.index - b.index, [=](const Valuation& p) { return x(p) - y(p); }};
    case 1:
      return {min(a.index, b.index), [=](const Valuation& p) { return std::min(x(p), y(p)); }};
    case 2:
      return {a.index / factor, [=](const Valuation& p) { return floor_div(x(p), factor_at(p)); }};
    case 3:
      return {a.index % factor, [=](const Valuation& p) { return floor_mod(x(p), factor_at(p)); }};
    case 4: return {(a.index / factor * factor + a.index % factor).recombined(), x};
    default:
      return {a.index * factor + b.index,
              [=](const Valuation& p) { return x(p) * factor_at(p) + y(p); }};
  }
}

TEST(Index, AgreesWithPlainArithmeticAndStaysInItsRange) {
  std::mt19937 random(7);
  for (int round = 0; round < 1500; ++round) {
    const Twin twin = random_twin(random, 4);
    SCOPED_TRACE(twin.index.text());
    const bool never_negative = twin.index.never_negative();
    for (int sample = 0; sample < 20; ++sample) {
      const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
      const int64_t n = 1 + below(5);
      const Valuation p{below(12), below(4), below(n), n};
      const int64_t expected = twin.value(p);
      const Index partly = twin.index.substitute({{"n", n}, {"j", p[1]}});
      ASSERT_EQ(partly.substitute({{"i", p[0]}, {"k", p[2]}}).value(), expected);
      ASSERT_GE(expected, twin.index.range().min);
      ASSERT_LE(expected, twin.index.range().max);
      ASSERT_TRUE(expected >= 0 || !never_negative);
    }
  }
}

TEST(Index, UndoesReshapes) {
  for (const Shape& shape : {Shape{2, 3, 4, 5}, Shape{size_n(), 12, size_n(), 32}}) {
    const Indices position = indices_of(make_axes("a", shape));
    EXPECT_EQ(unflatten(flatten(position, shape), shape), position);
    const Index flat = Index::axis("f", product(shape));
    EXPECT_EQ(flatten(unflatten(flat, shape), shape).text(), "f");
  }
}

TEST(Index, DividesByAProductOfSumsOfSizes) {
  const Index m = Index::symbol("m", {2, 4});
  for (const Index& rows : {(size_n() - 1) * m, (m + 1) * (size_n() + 2)}) {
    const Index batch = Index::axis("batch", 3);
    EXPECT_EQ(((batch * rows) + Index::axis("row", rows)) / rows, batch) << rows.text();
  }
}

TEST(Index, RefusesOverflow) {
  EXPECT_THROW(Index::axis("i", 4) * (int64_t{1} << 62) * 4, InputError);
}

TEST(Predicate, DropsWhatRangesDecide) {
  const Index i = Index::axis("i", 8);
  EXPECT_TRUE(Predicate::inside(i, 8).always());
  EXPECT_TRUE((Predicate::below(i, 3) & Predicate::at_least(i, 3)).never());
  EXPECT_EQ(Predicate::inside(i - 1, 7).text(), "i - 1 >= 0");
}

}  // namespace
}  // namespace sunward
