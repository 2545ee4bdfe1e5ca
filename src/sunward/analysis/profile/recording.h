#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/analysis/bound/demand.h"

// What was seen of a run, whichever tool saw it.

namespace sunward::profile {

enum class Reading : uint8_t {
  // Amounts, which add up over launches.
  dram_bytes,
  instructions,
  counted_instructions,  ///< In the code, and not by the hardware.
  cycles,
  cache_misses,       ///< Of the last level.
  busy_seconds,       ///< Of all CPUs together.
  launching_seconds,  ///< Of the host, for a GPU's kernel.
  fastest_seconds,    ///< Of its runs, which is the least disturbed. So are the next two.
  retained_seconds,   ///< The time with a heap that keeps its pages.
  alone_seconds,      ///< The same on one thread.
  unused_line_bytes,  ///< What cache lines bring besides the elements that are wanted.
  // The rest are averaged. A share is of a unit's peak, from 0 to 1.
  dram_share,
  memory_share,   ///< Of the busiest part of the memory system, caches included.
  compute_share,  ///< Of the busiest part of a multiprocessor.
  pipe_share,     ///< Of the busiest pipe for floats.
  issue_share,
  occupancy,
  sector_use,  ///< The share of each 32 bytes that loads fetch which they use.
  tasks,
  units,  ///< Multiprocessors.
};

struct Habits {
  bool only_copies = false;
  bool is_serial = false;  ///< Each step needs the one before, as in a scan or a sort.
  bool gathers = false;    ///< Data decides where single elements come from.
  bool is_scalar = false;
};

/// A kernel, an operator, or several that cannot be told apart. Amounts are for all its calls.
struct Observation {
  std::string name;
  std::string operation;
  double seconds = 0;
  double calls = 1;
  std::map<Reading, double> readings;
  std::optional<Demand> demand;  ///< With cold caches.
  Habits habits;
  std::vector<std::string> layers;
  std::string kernel;  ///< On a GPU: the name of the one that takes longest.
  std::string source;

  std::optional<double> operator[](Reading reading) const;
  double fastest() const { return (*this)[Reading::fastest_seconds].value_or(seconds); }
  /// Takes in another's time and readings.
  void absorb(const Observation& other);
};

enum class Tool : uint8_t { sunward, pytorch, onnx_runtime, nsight_compute, perf_stat };

std::string_view name_of(Tool tool);

struct Recording {
  Tool tool = Tool::sunward;
  std::vector<Observation> kernels;  ///< Of one run, in its order.
  std::optional<double> seconds;     ///< Of that run, from start to end.
  int64_t runs = 0;                  ///< That each time is the median of; 0 if none was marked.
  bool on_gpu = false;
  std::string device;
  double dispatch_seconds = 3e-6;  ///< What a call that does next to nothing takes.
  /// If `seconds` is of a run without the profiler: those of the run with it.
  std::optional<double> profiled_seconds;
  /// The share of its arithmetic that the machine gave just then.
  double availability = 1;
};

/// The first of them, with the median times of those that have the same kernels as it.
std::vector<Observation> median_run(const std::vector<std::vector<Observation>>& runs);

/// Notes the times of another run of the same kernels, if it is one.
void add_experiment(Reading reading, const Recording& other, Recording& recording);

}  // namespace sunward::profile
