#include "sunward/analysis/measure/load.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "sunward/core/base/topology.h"

namespace sunward {

double share_of_time_lost(double seconds, const std::function<double()>& clock) {
  constexpr double kLongestInterrupt = 200e-6;
  const double start = clock();
  double lost = 0;
  double last = start;
  while (last - start < seconds) {
    const double time = clock();
    if (time - last > kLongestInterrupt) lost += time - last;
    last = time;
  }
  return lost / (last - start);
}

bool is_under_load(int threads) {
  constexpr double kSeconds = 0.05;
  constexpr double kMostLost = 0.2;
  std::vector<double> shares(std::clamp(threads, 1, default_threads()));
  {
    std::vector<std::jthread> watchers;
    watchers.reserve(shares.size());
    for (double& share : shares)
      watchers.emplace_back([&share] { share = share_of_time_lost(kSeconds); });
  }
  return std::ranges::max(shares) > kMostLost;
}

}  // namespace sunward
