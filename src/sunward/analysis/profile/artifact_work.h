#pragma once

#include <map>
#include <string>

#include "sunward/analysis/profile/recording.h"
#include "sunward/array.h"
#include "sunward/core/base/files.h"

namespace sunward::profile {

/// What an artifact keeps of its graph, so that it can be profiled without it.
struct ArtifactWork {
  Demand whole;
  std::vector<Observation> steps;  ///< Without times, and at the sizes that it was tuned at.
};

void write_artifact_work(const Path& artifact, const ArtifactWork& work);
/// With each kernel's source. Throws InputError if it is missing or damaged.
ArtifactWork read_artifact_work(const Path& artifact);

/// Times each of an artifact's steps in its place, and on a CPU again on one thread.
Recording time_artifact(const Path& artifact, std::vector<Observation> steps, int threads,
                        const std::map<std::string, Array>& given);

}  // namespace sunward::profile
