#pragma once

#include <optional>
#include <vector>

#include "sunward/compiler/prove/formula.h"
#include "sunward/core/tile/interpreter.h"
#include "sunward/core/tile/kernel.h"

// A kernel in lockstep form, as a flat list of its operations and collectives. Every variable has
// a name of its own, and every loop starts at 0.

namespace sunward::prove {

struct Access {
  tile::BufferId buffer = 0;
  Indices indices;
  Axes from_data;  ///< Variables in `indices` that stand for indirect positions.
  Facts guard;     ///< Where it touches memory.
  Facts chosen;    ///< Where its value is used: the guard, and the tests of selects.
  tile::Touch::Side side = tile::Touch::Side::neither;
  bool is_own = false;  ///< An accumulating site's read of its target.
};

struct Site {
  size_t order = 0;  ///< Its place in the list, and so in the text.
  int line = 0;
  Axes levels;     ///< The grid, the loops, and the operation's axes, outermost first.
  Indices counts;  ///< How far each level goes, given those before it.
  Facts facts;
  /// How many commits the task has made before, if a formula gives that.
  std::optional<Index> commits;

  std::optional<tile::Collective> collective;

  // For an operation.
  std::optional<Access> write;
  std::vector<Access> reads;
  bool accumulates = false;  ///< The target keeps what it held, joined to more.
  bool is_reduction = false;
  bool is_product = false;
  bool asynchronous = false;
  bool is_distinct = false;
  Index thread;
  std::optional<Axis> lane;
  bool reduces_lanes = false;
  std::vector<tile::Assertion> assertions;

  /// Whether nothing is left of what the target held.
  bool replaces() const { return write && !accumulates && write->from_data.empty(); }
};

struct Sites {
  const tile::Kernel& kernel;
  std::vector<Site> all;
  size_t grid_levels = 0;
  Indices task;  ///< Each axis of the grid, in terms of those levels.
  /// By buffer: how many levels lie outside its life.
  std::vector<size_t> outer_levels;
  std::vector<std::vector<const Site*>> writers;  ///< By buffer, in order.

  const std::string& name_of(tile::BufferId buffer) const { return kernel.buffers[buffer].name; }
};

/// Throws Doubt past a limit on their number.
Sites find_sites(const tile::Kernel& kernel, int64_t threads);

/// One run of a site: a value for each of its levels.
struct Instance {
  const Site* site = nullptr;
  Indices values;

  static Instance of(const Site& site) { return {&site, indices_of(site.levels)}; }
  Substitution substitution() const { return assign(site->levels, values); }
  /// What must hold for it to run.
  Facts facts() const;
};

/// The same variable under another name, for a second instance.
Axis primed(const Axis& axis);
/// Any instance of `site` whose first levels have these values. The others are primed.
Instance another(const Site& site, Indices first);
/// How many of their first levels are the same loops.
size_t shared_levels(const Site& a, const Site& b);
/// The disjoint ways for `a` to run before `b`, given that both belong to one task.
std::vector<Facts> orderings(const Instance& a, const Instance& b);
inline Formula before(const Instance& a, const Instance& b) {
  return Formula::any_of(orderings(a, b));
}
/// False if their ranges alone keep the two apart.
bool may_overlap(const Access& a, const Access& b);
Facts same_element(const Indices& a, const Indices& b);

}  // namespace sunward::prove
