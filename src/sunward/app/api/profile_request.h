#pragma once

#include "sunward/app/api/requests.h"

namespace sunward {

/// As the flags of `sunward profile` are typed.
struct ProfileSettings {
  std::string runtime;  ///< By default, the model's own.
  std::vector<std::string> traces;
  std::string machine;  ///< By default the GPU that a trace names, or the host.
  std::optional<int> threads;
  std::string compare;
  std::optional<double> fail_below;
  /// For a model that is traced already: the folder in which the package has recorded its runs.
  Path recorded;
};

/// The request's file may also be an artifact, a saved profile, or empty if there are traces.
ProfileReport profile_model(const ModelRequest& request, const ProfileSettings& settings,
                            const Observer& observer);

}  // namespace sunward
