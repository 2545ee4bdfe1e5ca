#pragma once

#include <optional>

#include "sunward/compiler/compile/program.h"
#include "sunward/manifest.h"
#include "sunward/runtime/weights_file.h"

namespace sunward {

/// Writes everything but the manifest and the report into an empty folder, and returns a manifest
/// for the caller to complete and write. It leaves model.h and driver.o, which implements that, in
/// `build`.
Manifest write_artifact(const Path& folder, const Program& program, const std::string& prefix,
                        const Path& build);

/// The same for the entries of a module, whose weights have been written.
std::vector<Manifest> write_entries(const Path& folder, const std::vector<const Program*>& entries,
                                    const WeightsFile& weights, const std::string& prefix,
                                    const Path& build);

/// A hidden folder in which an artifact is made, and which then takes the destination's place in
/// one step. Until then the destination stays as it was.
class StagedArtifact {
 public:
  /// Throws InputError unless the destination is missing, an empty folder or an artifact.
  explicit StagedArtifact(const Path& destination);

  const Path& path() const { return staged_; }
  /// What was edited or added in an artifact that is being replaced is kept. Returns the name of
  /// the folder in the new one that has those files that had to move, if any did.
  std::optional<Path> publish();

 private:
  Path destination_;
  TemporaryFolder staging_;
  Path staged_;
};

/// In kernels/, without an ending, for the first step that runs a kernel.
std::string kernel_file_name(size_t step, const std::string& layer);
/// What a variant of that step's kernel adds to it.
std::string variant_suffix(const FewRows& when);

}  // namespace sunward
