#pragma once

#include <memory>
#include <vector>

#include "sunward/compiler/compile/program.h"
#include "sunward/manifest.h"
#include "sunward/tuning/verify/remote.h"

namespace sunward {

/// Calls a finished artifact through its C interface.
class ArtifactCalls {
 public:
  ArtifactCalls() = default;
  ArtifactCalls(const ArtifactCalls&) = delete;
  ArtifactCalls& operator=(const ArtifactCalls&) = delete;
  virtual ~ArtifactCalls() = default;

  /// Throws InputError if the model refuses the inputs.
  virtual std::vector<Array> run(const std::vector<Array>& inputs) = 0;
  /// The median seconds of a call, over a brief time.
  virtual double time(const std::vector<Array>& inputs) = 0;
};

/// In this process.
std::unique_ptr<ArtifactCalls> local_calls(const Path& artifact);

/// The program for `remote_calls`, from what write_artifact left in `build`.
Path build_caller(const Path& build, const Program& program, const std::string& prefix);
std::unique_ptr<ArtifactCalls> remote_calls(const Path& artifact, const Program& program,
                                            const Site& site, const Path& caller);

}  // namespace sunward
