#pragma once

#include "sunward/core/base/files.h"

// A TemporaryFolder holds a lock while it lives. The system frees that lock when its process dies,
// which tells a killed run's folder from a live one, also between containers and over NFS.

namespace sunward {

/// Removes the temporary folders that killed runs left in `parent`. Each new TemporaryFolder does
/// this for its own parent.
void remove_abandoned_folders(const Path& parent);

/// Removes the TemporaryFolder that has this path, for a process that leaves without running
/// destructors. Other threads may still be at work in it, and see it vanish in one step.
void discard_temporary_folder(const Path& path);

}  // namespace sunward
