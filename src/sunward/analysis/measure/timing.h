#pragma once

#include <functional>
#include <vector>

namespace sunward {

/// Seconds on a monotonic clock.
double now();

/// These throw Error if there are no values. `share` is from 0, the least, to 1, the greatest.
double median(std::vector<double> values);
double quantile(std::vector<double> values, double share);

struct Ratio {
  double median = 1;
  double low = 1;
  double high = 1;
};

/// The median of a[i] / b[i], where each pair was timed back to back, with an interval that holds
/// the true median at least 90% of the time whatever the noise is like (the sign test's). Below
/// five pairs there is no such interval, and this gives the whole range.
/// `tail` is the chance that it lies beyond one end.
Ratio paired_ratio(const std::vector<double>& a_times, const std::vector<double>& b_times,
                   double tail = 0.05);

struct TimingLimits {
  int min_rounds = 5;  ///< Holds however long they take.
  int max_rounds = 200;
  double seconds = 1;  ///< No further round starts after this long, warm-up included.
  /// A quicker contender is called several times in a row for each of its samples.
  double min_sample_seconds = 100e-6;
};

/// Warms each contender up, then times them in rounds, each once a round and taking turns to go
/// first, so that drift of the machine reaches all alike. Gives seconds per call, by contender and
/// then by round.
std::vector<std::vector<double>> time_interleaved(
    const std::vector<std::function<void()>>& contenders, const TimingLimits& limits = {},
    const std::function<double()>& clock = now);

}  // namespace sunward
