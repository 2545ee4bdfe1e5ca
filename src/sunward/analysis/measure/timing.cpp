#include "sunward/analysis/measure/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numbers>

#include "sunward/error.h"

namespace sunward {
namespace {

/// How many of `count` sorted samples may be dropped from one end, if the true median is to lie
/// beyond the rest with at most this chance.
size_t droppable(size_t count, double chance) {
  const auto n = static_cast<double>(count);
  double log_probability = -n * std::numbers::ln2;  // That exactly `dropped` fall below the median.
  double tail = std::exp(log_probability);
  size_t dropped = 0;
  for (; 2 * (dropped + 1) < count; ++dropped) {
    const auto k = static_cast<double>(dropped);
    log_probability += std::log((n - k) / (k + 1));
    tail += std::exp(log_probability);
    if (tail > chance) break;
  }
  return dropped;
}

double time_calls(const std::function<void()>& contender, int calls,
                  const std::function<double()>& clock) {
  const double start = clock();
  for (int i = 0; i < calls; ++i) contender();
  return clock() - start;
}

/// The first call may pay for page faults and new threads, so it says little about later ones.
int warm_up_and_count_calls(const std::function<void()>& contender, double sample_seconds,
                            const std::function<double()>& clock) {
  constexpr int kMostCalls = 1 << 16;
  constexpr double kClearlyLongEnough = 100;
  if (time_calls(contender, 1, clock) >= kClearlyLongEnough * sample_seconds) return 1;
  int calls = 1;
  while (calls < kMostCalls && time_calls(contender, calls, clock) < sample_seconds) calls *= 2;
  return calls;
}

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

double quantile(std::vector<double> values, double share) {
  if (values.empty()) throw Error("there are no measurements to summarise");
  std::ranges::sort(values);
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(std::floor(position));
  const auto above = static_cast<size_t>(std::ceil(position));
  return std::lerp(values.at(below), values.at(above), position - std::floor(position));
}

Ratio paired_ratio(const std::vector<double>& a_times, const std::vector<double>& b_times,
                   double tail) {
  if (a_times.size() != b_times.size()) {
    throw Error("{} times cannot be paired with {}", a_times.size(), b_times.size());
  }
  std::vector<double> ratios(a_times.size());
  std::ranges::transform(a_times, b_times, ratios.begin(),
                         [](double a, double b) { return a == b ? 1 : a / b; });
  std::ranges::sort(ratios);
  const size_t dropped = droppable(ratios.size(), tail);
  return {median(ratios), ratios[dropped], ratios[ratios.size() - 1 - dropped]};
}

std::vector<std::vector<double>> time_interleaved(
    const std::vector<std::function<void()>>& contenders, const TimingLimits& limits,
    const std::function<double()>& clock) {
  const double deadline = clock() + limits.seconds;
  const size_t count = contenders.size();
  std::vector<int> calls(count);
  for (size_t i = 0; i < count; ++i) {
    calls[i] = warm_up_and_count_calls(contenders[i], limits.min_sample_seconds, clock);
  }
  std::vector<std::vector<double>> times(count);
  for (int round = 0;
       round < limits.min_rounds || (round < limits.max_rounds && clock() < deadline); ++round) {
    for (size_t turn = 0; turn < count; ++turn) {
      const size_t i = (round + turn) % count;
      times[i].push_back(time_calls(contenders[i], calls[i], clock) / calls[i]);
    }
  }
  return times;
}

}  // namespace sunward
