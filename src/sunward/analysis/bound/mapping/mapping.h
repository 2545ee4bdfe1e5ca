#pragma once

#include <string>
#include <vector>

#include "sunward/analysis/bound/mapping/workload.h"
#include "sunward/core/machine/machine.h"

// How a workload is cut into tiles for some buffers. docs/analysis/mapping.md has the rules.

namespace sunward::mapping {

constexpr int kMaxLevels = 4;

struct Buffer {
  std::string name;
  int64_t bytes = 0;  ///< Of one of `count` equal ones.
  int64_t count = 1;
  double bytes_per_second = 0;  ///< That all of them deliver together. 0 limits nothing.

  bool operator==(const Buffer&) const = default;
};

struct Architecture {
  std::vector<Buffer> buffers;  ///< Outermost first; main memory is not among them.
  std::string main_memory = "DRAM";
  double bytes_per_second = 0;  ///< Of main memory.
  double flops_per_second = 0;  ///< Of the whole machine, spread over the innermost buffers.

  bool operator==(const Architecture&) const = default;
};

/// The machine's caches, and its multiply-adds in `type`.
Architecture architecture_of(const Machine& machine, DType type);

/// The loops that cut a tile of the level outside into the tiles of one buffer.
struct Level {
  int buffer = 0;  ///< In Architecture::buffers.
  PerAxis tiles{};
  std::vector<int> order;  ///< Every axis, outermost first.
  /// How many copies of the buffer take neighbouring tiles of each axis at one step.
  PerAxis spatial = ones();
  std::bitset<kMaxOperands> bypassed;

  static constexpr PerAxis ones() {
    PerAxis all{};
    all.fill(1);
    return all;
  }
};

/// The leading loops of a chain, which all its statements run inside.
AxisSet shared_loops(const Workload& workload, const Level& outermost);
/// Otherwise an intermediate would have to cross between copies of the buffer.
bool spreads_only_shared_loops(const Workload& workload, const Level& outermost);

struct Mapping {
  std::string name;
  std::vector<Level> levels;  ///< Outermost first, and at least one.
};

/// A workload, where it runs, and the ways to run it that are in question.
struct Study {
  Workload workload;
  Architecture architecture;
  std::vector<Mapping> mappings;
};

}  // namespace sunward::mapping
