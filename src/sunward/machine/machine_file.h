#pragma once

#include <string>

#include "sunward/base/files.h"
#include "sunward/machine/machine.h"

namespace sunward {

/// A machine file is TOML, with the fields of Machine as its keys:
///
///     version = 1
///     name = "Example"
///     isa = "x86-64-v3"
///     threads = 2
///
///     [[engine]]
///     name = "core"
///     count = 2
///
///     [[engine.rate]]
///     type = "f32"
///     flops_per_second = 1e11
///     operations_per_second = 1e11
///
///     [[memory]]
///     name = "DRAM"
///     bytes = 17179869184
///     bytes_per_second = 4e10
///
/// Throws InputError with the line and the cause, also for an unknown key.
Machine read_machine(const Path& path);

/// The file that read_machine reads back as exactly `machine`.
std::string machine_text(const Machine& machine);

}  // namespace sunward
