#include "sunward/schedule/winograd_transforms.h"

#include <array>

namespace sunward::winograd {
namespace {

// For a side of 4. These round several times better than the textbook's 1 and 2, and they and
// their powers are exact in f32.
constexpr double kA = 0.625;
constexpr double kB = 1.5;

Expr operator*(double factor, const Expr& value) { return constant(value.type(), factor) * value; }

/// For each point, what to multiply the three taps by: its powers, over its distances to the
/// others.
std::vector<std::array<double, 3>> tap_factors(int64_t side) {
  const std::vector<double> points =
      side == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, kA, -kA, kB, -kB};
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) distances *= other == point ? 1 : point - other;
    rows.push_back({1 / distances, point / distances, point * point / distances});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

}  // namespace

Values spread(const Values& d) {
  if (d.size() == 4) return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  const auto ends = [&](size_t i) {
    return (kA * kA * kB * kB * d[i]) + (d[i + 4] - (((kA * kA) + (kB * kB)) * d[i + 2]));
  };
  const Expr even_a = d[4] - (kB * kB * d[2]);
  const Expr odd_a = kA * (d[3] - (kB * kB * d[1]));
  const Expr even_b = d[4] - (kA * kA * d[2]);
  const Expr odd_b = kB * (d[3] - (kA * kA * d[1]));
  return {ends(0), even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, ends(1)};
}

Values finish(const Values& m) {
  const Expr sum_a = m[1] + m[2];
  const Expr difference_a = m[1] - m[2];
  if (m.size() == 4) return {m[0] + sum_a, difference_a + m[3]};
  const Expr sum_b = m[3] + m[4];
  const Expr difference_b = m[3] - m[4];
  return {m[0] + sum_a + sum_b, (kA * difference_a) + (kB * difference_b),
          (kA * kA * sum_a) + (kB * kB * sum_b),
          (kA * kA * kA * difference_a) + ((kB * kB * kB * difference_b) + m[5])};
}

Array weight_table(int64_t side) {
  const auto factors = tap_factors(side);
  std::vector<double> table;
  for (const auto& down : factors) {
    for (const auto& across : factors) {
      for (const double y : down) {
        for (const double x : across) table.push_back(y * x);
      }
    }
  }
  return Array::of_reals(DType::f32, {std::ssize(table)}, table);
}

}  // namespace sunward::winograd
