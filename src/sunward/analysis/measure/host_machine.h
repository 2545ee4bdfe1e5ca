#pragma once

#include "sunward/core/base/files.h"
#include "sunward/core/machine/machine.h"

namespace sunward {

/// This computer's ceilings for `threads` threads: the stored ones, which a quick probe makes or,
/// if they are a day old, raises.
Machine host_machine(int threads);

/// Probes for about `seconds`, and stores and gives the best figures ever seen.
Machine probe_machine(int threads, double seconds = 2);

/// Where they are stored. Computers that share a home folder get a file for each kind of CPU.
Path host_machine_file(int threads);

/// `fresh`, with each rate raised to that of the engine or memory of the same name in `earlier`.
Machine best_of(Machine fresh, const Machine& earlier);

}  // namespace sunward
