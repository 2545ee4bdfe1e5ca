#include "sunward/schedule/winograd_transforms.h"

#include <cmath>

namespace sunward::winograd {
namespace {

// For a span of 6. These round several times better than the textbook's 1 and 2, and they and
// their powers are exact in f32.
constexpr double kA = 0.625;
constexpr double kB = 1.5;

Expr operator*(double factor, const Expr& value) { return constant(value.type(), factor) * value; }

/// For each point, what to multiply the taps by: its powers, over its distances to the others.
std::vector<std::vector<double>> tap_factors(int64_t span, int64_t taps) {
  const std::vector<double> points = span == 6   ? std::vector<double>{0, kA, -kA, kB, -kB}
                                     : span == 4 ? std::vector<double>{0, 1, -1}
                                                 : std::vector<double>{};
  std::vector<std::vector<double>> rows(span, std::vector<double>(taps));
  for (size_t i = 0; i < points.size(); ++i) {
    double distances = 1;
    for (const double other : points) distances *= other == points[i] ? 1 : points[i] - other;
    for (int64_t tap = 0; tap < taps; ++tap) rows[i][tap] = std::pow(points[i], tap) / distances;
  }
  rows.back().back() = 1;
  return rows;
}

}  // namespace

Values spread(const Values& d) {
  if (d.size() == 1) return d;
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

Values finish(const Values& m, int64_t count) {
  if (m.size() == 1) return m;
  Values outputs;
  for (int64_t power = 0; power < count; ++power) {
    const auto pair = [&](size_t i, double point) {
      const Expr both = power % 2 == 0 ? m[i] + m[i + 1] : m[i] - m[i + 1];
      return power == 0 || point == 1 ? both : std::pow(point, power) * both;
    };
    Expr sum = m.size() == 4 ? pair(1, 1) : pair(3, kB);
    if (power == 0) sum = m[0] + sum;
    if (power == count - 1) sum = sum + m.back();
    outputs.push_back(m.size() == 4 ? sum : pair(1, kA) + sum);
  }
  return outputs;
}

Array weight_table(const std::array<WinogradLine, 2>& lines, int64_t side) {
  const auto across_factors = tap_factors(lines[1].span(side), lines[1].taps);
  std::vector<double> table;
  for (const auto& down : tap_factors(lines[0].span(side), lines[0].taps)) {
    for (const auto& across : across_factors) {
      for (const double y : down) {
        for (const double x : across) table.push_back(y * x);
      }
    }
  }
  return Array::of_reals(DType::f32, {std::ssize(table)}, table);
}

}  // namespace sunward::winograd
