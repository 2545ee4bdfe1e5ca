#pragma once

#include <cstdio>
#include <map>
#include <memory>
#include <string>

#include "sunward/core/base/files.h"

namespace sunward::python {

/// An artifact's files as they were, whatever becomes of its folder. The small ones are in memory.
/// The weights are an open file, which outlives its name.
class ArtifactSnapshot {
 public:
  /// Throws InputError.
  explicit ArtifactSnapshot(const Path& folder);

  /// Whether `folder` still holds the very files of the snapshot.
  bool is_current(const Path& folder) const;
  /// By the rules of StagedArtifact. Throws Error if the weights were written over in place.
  void save(const Path& destination) const;

 private:
  Path weights_path() const;
  void check_weights_unchanged() const;

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> weights_;
  std::filesystem::file_time_type weights_time_;
  uintmax_t weights_bytes_ = 0;
  std::map<Path, std::string> small_files_;  ///< By their paths inside the folder.
};

}  // namespace sunward::python
