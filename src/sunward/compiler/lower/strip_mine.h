#pragma once

#include <optional>

#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

/// Lowers for vectors of a length that is known only at run time. The result is scalar code, in
/// which some loops are strips: their turns may run any number at a time, one to a lane.
///
///     alloc acc: f32[6, 128] in registers          for lane_m4 in 0..128:
///     mma (m < 6 unrolled, n < 128 vector) ...  =>     alloc acc: f32[6, 1] in registers
///     map (m < 6 unrolled, n < 128 vector) ...         for k in 0..64: ...
///
/// A strip's name gives its LMUL. That is the kernel's, or less if the strip's registers would not
/// fit, or if fewer registers of `expected_lanes` hold all of it. Each lane has its own copy of the
/// registers allocated inside. A store there whose target is the same in all lanes is a reduction,
/// `t = op(t, term)`, and only stores to memory keep a domain. A prefetch there
/// asks for the load itself, into a register. Strips do not nest.
///
/// What `runs_on_lanes` refuses becomes ordinary loops.
Kernel strip_mine(Kernel kernel, int64_t expected_lanes);

/// If the loop is a strip.
std::optional<int64_t> lmul_of(const For& loop);

/// Whether all that differs along `lane` is arithmetic on f32 and booleans, at evenly spaced
/// addresses.
bool runs_on_lanes(const Kernel& kernel, const Operation& operation, const Axis& lane);
/// Whether that holds for every operation that has a vector axis.
bool all_runs_on_lanes(const Kernel& kernel);

}  // namespace sunward::tile
