#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/analysis/bound/bound.h"
#include "sunward/analysis/profile/causes.h"
#include "sunward/core/graph/left_out.h"

namespace sunward::profile {

/// All calls under one name.
struct Row {
  std::string name;
  std::string operation;
  std::vector<std::string> layers;
  int64_t calls = 1;
  double seconds = 0;
  std::optional<double> bound_seconds;
  std::string limit;
  std::optional<Work> work;
  Finding finding;  ///< Of the call that loses most.
  std::string source;

  double lost_seconds() const { return std::max(seconds - bound_seconds.value_or(0), 0.0); }
};

/// What a comparison of machines goes by. 0 is unknown.
struct Ceilings {
  double bytes_per_second = 0;
  double flops_per_second = 0;
  double instructions_per_second = 0;
};

struct Profile {
  std::string subject;
  std::string runtime;
  std::string machine_name;
  std::optional<Machine> machine;
  Ceilings ceilings;
  DType main_type = DType::f32;  ///< Of most multiply-adds.
  std::string timing = "measured";
  double seconds = 0;
  std::optional<double> bound_seconds;
  std::string limit;
  bool has_counters = false;
  std::vector<Row> rows;  ///< Those that lose most come first.
  std::vector<std::string> notes;
  std::vector<LeftOut> left_out;

  /// The cause that loses most time, and that time.
  std::pair<Cause, double> main_cause() const;
};

/// Bounds and diagnoses each kernel. `whole` is the model's bound, if there is a model.
Profile make_profile(const Recording& recording, const std::optional<Machine>& machine,
                     const std::optional<KernelBound>& whole, CacheState cache);

/// The bound on a demand with cold caches, in either state.
KernelBound bound_in_state(Demand demand, const Machine& machine, CacheState cache);

/// The machine in the catalogue that a driver's name for a GPU stands for.
std::optional<Machine> machine_for_device(const std::string& device);

}  // namespace sunward::profile
