#pragma once

#include <string>

#include "sunward/tuning/judge/process_group.h"

namespace sunward {

struct ConfinedRun {
  std::string output;
  std::string failure;  ///< Empty if it ended in time and with status 0.
};

/// Runs a small program to its end, with nothing on its input, 2 GiB of memory, 32 processes and 16
/// MiB of output.
ConfinedRun run_confined(const Invocation& invocation, double seconds);

}  // namespace sunward
