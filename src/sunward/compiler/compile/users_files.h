#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "sunward/core/base/files.h"

// Which of an artifact's files could not be generated again, and how they outlive the artifact.

namespace sunward {

/// Notes the fingerprints of a finished artifact's files, by which later edits are known.
/// `written_kernels` are those in kernels/, without an ending, that a person or a language model
/// wrote. They count as edited from the start.
void record_generated_files(const Path& artifact, const std::set<std::string>& written_kernels);

/// Carries all that was edited or added in an old artifact into a new one. A file keeps its path if
/// the new artifact has no use for that, and otherwise goes under a new folder there, kept-N/.
class UsersFiles {
 public:
  /// It only reads `old`. A second call carries what has changed since the first.
  void carry(const Path& old, const Path& fresh);
  /// The name of that folder, if anything went there.
  const std::optional<Path>& kept_folder() const { return kept_; }

 private:
  void carry_folder(const Path& name);
  void carry_file(const Path& name);
  bool is_generated(const Path& name) const;
  Path kept_place(const Path& name);

  Path old_;
  Path fresh_;
  std::optional<std::map<std::string, std::string>> fingerprints_;
  std::set<Path> old_kernels_;  ///< Without their endings.
  std::map<Path, std::filesystem::file_time_type> seen_;
  std::optional<Path> kept_;
};

}  // namespace sunward
