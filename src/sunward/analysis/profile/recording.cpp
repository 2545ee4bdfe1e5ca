#include "sunward/analysis/profile/recording.h"

#include <algorithm>
#include <array>

#include "sunward/analysis/measure/timing.h"

namespace sunward::profile {
namespace {

bool same_kernels(const std::vector<Observation>& a, const std::vector<Observation>& b) {
  return std::ranges::equal(a, b, {}, &Observation::name, &Observation::name);
}

}  // namespace

std::optional<double> Observation::operator[](Reading reading) const {
  const auto found = readings.find(reading);
  return found == readings.end() ? std::nullopt : std::optional(found->second);
}

void Observation::absorb(const Observation& other) {
  const double weight = other.seconds > 0 ? other.seconds / (seconds + other.seconds) : 0;
  for (const auto& [reading, value] : other.readings) {
    const auto [own, is_new] = readings.try_emplace(reading, value);
    if (!is_new)
      own->second += reading < Reading::dram_share ? value : weight * (value - own->second);
  }
  if (other.seconds > seconds) kernel = other.kernel;
  habits.only_copies &= other.habits.only_copies;
  seconds += other.seconds;
  calls += other.calls;
}

std::string_view name_of(Tool tool) {
  return std::array{"Sunward", "PyTorch's profiler", "ONNX Runtime's profiler", "Nsight Compute",
                    "perf stat"}
      .at(static_cast<size_t>(tool));
}

std::vector<Observation> median_run(const std::vector<std::vector<Observation>>& runs) {
  std::vector<Observation> typical = runs.at(0);
  std::vector<std::vector<double>> times(typical.size());
  for (const std::vector<Observation>& run : runs) {
    if (!same_kernels(run, typical)) continue;
    for (size_t i = 0; i < run.size(); ++i) times[i].push_back(run[i].seconds);
  }
  for (size_t i = 0; i < typical.size(); ++i) {
    typical[i].seconds = median(times[i]);
    typical[i].readings[Reading::fastest_seconds] = std::ranges::min(times[i]);
  }
  return typical;
}

void add_experiment(Reading reading, const Recording& other, Recording& recording) {
  std::multimap<std::string, double> times;
  for (const Observation& kernel : other.kernels) times.emplace(kernel.name, kernel.fastest());
  if (times.size() != recording.kernels.size()) return;
  for (Observation& kernel : recording.kernels) {
    const auto next = times.lower_bound(kernel.name);
    if (next == times.end() || next->first != kernel.name) continue;
    kernel.readings[reading] = next->second;
    times.erase(next);
  }
}

}  // namespace sunward::profile
