#include "sunward/systems/fleet/posterior.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace sunward::fleet {
namespace {

constexpr size_t kDimensions = std::tuple_size_v<Point>;
using Covariance = std::array<Point, kDimensions>;

Covariance covariance_of(const std::vector<Point>& samples) {
  const auto count = static_cast<double>(samples.size());
  Point mean{};
  for (const Point& z : samples) {
    for (size_t i = 0; i < kDimensions; ++i) mean[i] += z[i] / count;
  }
  Covariance covariance{};
  for (const Point& z : samples) {
    for (size_t i = 0; i < kDimensions; ++i) {
      for (size_t j = 0; j < kDimensions; ++j)
        covariance[i][j] += (z[i] - mean[i]) * (z[j] - mean[j]) / count;
    }
  }
  return covariance;
}

/// Of a normal distribution, but for a constant: half the logarithm of the determinant.
double entropy_of(Covariance covariance) {
  double entropy = 0;
  for (size_t i = 0; i < kDimensions; ++i) {
    const double pivot = std::max(covariance[i][i], 1e-30);
    entropy += std::log(pivot) / 2;
    for (size_t row = i + 1; row < kDimensions; ++row) {
      for (size_t j = i + 1; j < kDimensions; ++j)
        covariance[row][j] -= covariance[row][i] * covariance[i][j] / pivot;
    }
  }
  return entropy;
}

/// Differential evolution (ter Braak, 2006): a walker steps by the difference of two others, so the
/// steps take the posterior's own shape.
class Walkers {
 public:
  explicit Walkers(std::function<double(const Point&)> density) : density_(std::move(density)) {
    for (Walker& walker : walkers_) {
      for (double& z : walker.point) z = (2 * uniform()) - 1;
      walker.density = density_(walker.point);
    }
  }

  Posterior sample() {
    constexpr int kBurnIn = 1000, kKept = 1000, kEvery = 25;
    std::vector<Point> samples;
    double densities = 0;
    for (int round = 1; round <= kBurnIn + kKept; ++round) {
      for (Walker& walker : walkers_) step(walker);
      if (round < kBurnIn && round % 100 == 0) recall_stragglers();
      for (size_t i = 0; round > kBurnIn && round % kEvery == 0 && i < walkers_.size(); ++i) {
        samples.push_back(walkers_[i].point);
        densities += walkers_[i].density;
      }
    }
    // The logarithm of the evidence is the mean of the density's, plus the posterior's entropy.
    const double mean = densities / static_cast<double>(samples.size());
    return {samples, mean + entropy_of(covariance_of(samples))};
  }

 private:
  struct Walker {
    Point point{};
    double density = 0;
  };

  double uniform() { return std::ldexp(static_cast<double>(random_() >> 11), -53); }

  void step(Walker& walker) {
    const Point& from = walkers_[random_() % walkers_.size()].point;
    const Point& to = walkers_[random_() % walkers_.size()].point;
    const double length = 0.1 + (0.6 * uniform());
    Point next = walker.point;
    for (size_t i = 0; i < next.size(); ++i)
      next[i] += (length * (to[i] - from[i])) + (1e-3 * (uniform() - 0.5));
    const double density = density_(next);
    if (std::log(uniform()) < density - walker.density) walker = {next, density};
  }

  /// A walker that is stuck in a poor local peak would otherwise stay in the sample.
  void recall_stragglers() {
    constexpr double kFarBelow = 15;
    std::ranges::stable_sort(walkers_, std::greater(), &Walker::density);
    for (Walker& walker : walkers_) {
      if (walker.density < walkers_[0].density - kFarBelow)
        walker = walkers_[random_() % (walkers_.size() / 2)];
    }
  }

  std::function<double(const Point&)> density_;
  std::mt19937_64 random_{0};
  std::array<Walker, 32> walkers_;
};

}  // namespace

Posterior sample_posterior(const std::function<double(const Point&)>& log_density) {
  return Walkers(log_density).sample();
}

}  // namespace sunward::fleet
