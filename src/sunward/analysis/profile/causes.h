#pragma once

#include <optional>
#include <string>

#include "sunward/analysis/profile/recording.h"
#include "sunward/core/machine/machine.h"

namespace sunward::profile {

enum class Cause : uint8_t {
  memory_bandwidth,
  cache_misuse,
  arithmetic,
  instruction_issue,
  latency,
  parallelism,
  launch_overhead,
  layout_copies,
  unknown,
};

/// Such as "memory bandwidth".
std::string_view name_of(Cause cause);
Cause cause_named(std::string_view name);
std::string_view advice_for(Cause cause);

struct Finding {
  Cause cause = Cause::unknown;
  std::string evidence;
  std::string advice;
};

/// What holds for all kernels of a run.
struct Surroundings {
  std::optional<Machine> machine;
  double dispatch_seconds = 0;
  double run_bytes = 0;  ///< All the inputs and weights, which decide where those come from.
  bool on_gpu = false;
  double availability = 1;  ///< As in Recording.
};

/// What keeps one call from being faster. docs/analysis/profile.md has the rules.
Finding diagnose(const Observation& kernel, const Surroundings& run);

}  // namespace sunward::profile
