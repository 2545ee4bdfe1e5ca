#pragma once

#include <string>

#include "sunward/core/base/files.h"
#include "sunward/core/machine/machine.h"

namespace sunward {

/// A machine file is TOML, with the fields of Machine as its keys; docs/core/machines.md has the
/// format. These throw InputError with the line and the cause, also for an unknown key or unit.
Machine read_machine(const Path& path);
Machine parse_machine(std::string_view text);

/// The file that read_machine reads back as exactly `machine`.
std::string machine_text(const Machine& machine);

}  // namespace sunward
