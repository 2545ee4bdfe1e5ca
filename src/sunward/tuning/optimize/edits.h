#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/compiler/compile/compiler.h"
#include "sunward/compiler/prove/check.h"

// Kernels that a user wrote, to take the places of generated ones.

namespace sunward {

struct Edit {
  std::string name;  ///< Of a kernel's file in the artifact, or of its layer. A user's text.
  Path file;
  std::string text;
  tile::Kernel kernel;
  prove::CheckResult check;  ///< Of the kernel as it is written, with its own assertions.
};

/// Parses and checks a kernel; `file` is for messages. Throws VerificationError if it is refuted.
Edit edit_of(const std::string& name, const Path& file, const std::string& text, int64_t lanes);

/// Checks it against the invariants that the graph gives, and throws VerificationError if it is
/// refuted. The steps get that verdict.
Build with_edit(Compiler& compiler, const Build& base, const std::vector<size_t>& steps,
                const Edit& edit);

/// Reads and checks files, given by name. Throws VerificationError for one that is refuted.
std::vector<Edit> read_edits(const std::map<std::string, Path>& files, int64_t lanes);

/// `base`, where each edit runs in all the steps that had the code of the one that it names.
/// Throws InputError if a name or the parameters do not fit.
Build with_edits(Compiler& compiler, const Build& base, const std::vector<Edit>& edits);

}  // namespace sunward
