#pragma once

#include <bit>

#include "sunward/compiler/schedule/kernel_builder.h"

// The pieces that the families for devices share.

namespace sunward::simt {

using tile::only_if;

/// The largest power of two that is no more than `value`, and at least 1.
inline int64_t power_below(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}
inline int64_t power_above(int64_t value) { return power_below((2 * value) - 1); }

/// `count` items, each the work of a team of `size` neighbouring threads.
struct Teams {
  Teams(const Size& count, int64_t size, int64_t threads);

  int64_t size;
  int64_t per_task;
  Axis task;
  Index team;    ///< Within the task.
  Index member;  ///< Within the team.
  Predicate has_item;
  /// Teams without one must still reach barriers. They repeat the last item, and write nothing.
  Index item;
};

/// The threads of a task, given how many there are in all: fewer if that gives each unit work.
int64_t task_threads(const DeviceLimits& device, int64_t in_all);
/// Whether a task may have this many.
bool allows_threads(const DeviceLimits& device, int64_t threads);
/// How many threads a device needs to hide its latencies.
int64_t wanted_threads(const DeviceLimits& device);

/// The elements in one access: 16 bytes of the widest type that moves along `axis`, or a CPU's
/// vector.
int64_t natural_lanes(const Hardware& hardware, const std::vector<Expr>& exprs, const Axis& axis);
/// The most lanes, a power of two up to `most`, that divide `extent`.
int64_t dividing_lanes(const Size& extent, int64_t most);

/// `current` with each of these knobs halved and doubled, where that is `allowed`.
std::vector<Schedule> halve_and_double(const Schedule& current,
                                       const std::vector<std::string>& knobs,
                                       const std::function<bool(const Schedule&)>& allowed);

tile::Block unrolled(const Axis& axis, tile::Block body);
inline tile::Collective barrier() { return {}; }
inline tile::Collective join(Reducer reducer, const Expr& element, int64_t count) {
  return {tile::Collective::Kind::join, {element}, count, reducer};
}

ScheduledKernel finish(const KernelBuilder& builder, Axes grid, int64_t threads, tile::Block body);

}  // namespace sunward::simt
