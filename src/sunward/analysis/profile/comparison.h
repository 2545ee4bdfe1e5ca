#pragma once

#include "sunward/analysis/profile/profile.h"
#include "sunward/core/base/files.h"

namespace sunward::profile {

/// One name in two profiles. A time is absent where that run has no such kernel.
struct Change {
  std::string name;
  std::optional<double> before;
  std::optional<double> after;
  Cause cause = Cause::unknown;  ///< The later one.
  std::string explanation;
};

struct Comparison {
  std::string subject;  ///< Of the earlier profile.
  std::string machine_name;
  double seconds = 0;
  double speedup = 1;
  std::string explanation;
  std::vector<Change> changes;  ///< The largest come first.
};

Comparison compare(const Profile& before, const Profile& after);

/// What `sunward profile --json` printed, as far as a comparison needs it; nothing for another
/// kind of file. Throws InputError if it is damaged.
std::optional<Profile> read_saved_profile(const Path& file);

}  // namespace sunward::profile
