#pragma once

#include <string>
#include <vector>

#include "sunward/core/base/files.h"

// bubblewrap and a filter of system calls. docs/tuning/bench.md says what they do and do not stop.

namespace sunward {

/// What a confined program sees beyond the system's own programs and libraries.
struct Confinement {
  std::vector<Path> readable;
  bool sees_devices = false;
  int64_t scratch_bytes = int64_t{2} << 30;  ///< Of /tmp, the only place that it can write.
};

/// Where bubblewrap expects to read the filter.
constexpr int kFilterDescriptor = 4;

/// Throws Error, saying what to install, without bubblewrap.
std::vector<std::string> confined_command(const Confinement& confinement,
                                          const std::vector<std::string>& command);

/// What to tell the user when bubblewrap fails with `cause`: where AppArmor is to blame, the
/// commands that mend it.
std::string sandbox_failure(const std::string& cause);

/// Writes the filter into an open file. Under it no process can leave its group, or arrange to be
/// woken or worked for while the group is stopped.
void write_system_call_filter(int file, const Confinement& confinement);

/// The few of our variables, as NAME=VALUE, that find programs and devices. None holds a secret.
std::vector<std::string> confined_environment();

}  // namespace sunward
