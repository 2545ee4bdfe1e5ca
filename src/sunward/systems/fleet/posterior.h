// Samples a density of a few dimensions, whose scale in each is about 1.
#pragma once

#include <array>
#include <functional>
#include <vector>

namespace sunward::fleet {

using Point = std::array<double, 15>;

struct Posterior {
  std::vector<Point> samples;
  /// Of the density's integral, but for a constant. It says which of two models the data favour.
  double log_evidence = 0;
};

/// It is seeded, and always gives the same number of samples.
Posterior sample_posterior(const std::function<double(const Point&)>& log_density);

}  // namespace sunward::fleet
