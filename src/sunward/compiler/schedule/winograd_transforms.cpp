#include "sunward/compiler/schedule/winograd_transforms.h"

#include <cmath>

namespace sunward::winograd {
namespace {

// A span of 6 interpolates at 0, 1, -1, 1/2, -2 and infinity, and one of 4 at 0, 1, -1 and
// infinity. A flat input is then exactly zero at every point but 1, so its outputs are exactly
// equal.

Expr operator*(double factor, const Expr& value) { return constant(value.type(), factor) * value; }

std::vector<double> finite_points(int64_t span) {
  return span == 6 ? std::vector<double>{0, 1, -1, 0.5, -2} : std::vector<double>{0, 1, -1};
}

double distances_from(double point, int64_t span) {
  double distances = 1;
  for (const double other : finite_points(span)) distances *= other == point ? 1 : point - other;
  return distances;
}

/// For each point, what to multiply the taps by: its powers, over its distances to the others.
std::vector<std::vector<double>> tap_factors(int64_t span, int64_t taps) {
  const std::vector<double> points = finite_points(span);
  std::vector<std::vector<double>> rows(span, std::vector<double>(taps));
  for (size_t i = 0; i < points.size(); ++i) {
    for (int64_t tap = 0; tap < taps; ++tap)
      rows[i][tap] = std::pow(points[i], tap) / distances_from(points[i], span);
  }
  rows.back().back() = 1;
  return rows;
}

}  // namespace

Values spread(const Values& d) {
  if (d.size() == 4) return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  const auto step = [&](size_t i) { return d[i + 2] - d[i]; };
  const auto ends = [&](size_t i) { return (step(i + 2) - step(i)) + (1.5 * step(i + 1)); };
  const Expr odd = step(1) + (1.5 * d[2]);
  const Expr even = step(2) + (1.5 * d[3]);
  return {ends(0), even + odd, even - odd, step(2) + (2 * step(1)), step(2) - (0.5 * step(1)),
          ends(1)};
}

Values finish(const Values& m, int64_t count) {
  Values outputs;
  for (int64_t power = 0; power < count; ++power) {
    Expr sum = power % 2 == 0 ? m[1] + m[2] : m[1] - m[2];
    if (m.size() == 6) sum = sum + ((std::pow(0.5, power) * m[3]) + (std::pow(-2, power) * m[4]));
    if (power == 0) sum = m[0] + sum;
    if (power == count - 1) sum = sum + m.back();
    outputs.push_back(sum);
  }
  return outputs;
}

Values weigh(const Values& taps, int64_t span) {
  Values weighed;
  for (const double point : finite_points(span)) {
    Expr sum = point == 0 ? taps[0] : taps.back();
    for (size_t tap = taps.size() - 1; point != 0 && tap-- > 0;)
      sum = point == -1 ? taps[tap] - sum : taps[tap] + (point * sum);
    weighed.push_back((1 / distances_from(point, span)) * sum);
  }
  weighed.push_back(taps.back());
  return weighed;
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
