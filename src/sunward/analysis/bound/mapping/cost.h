#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/analysis/bound/mapping/mapping.h"

namespace sunward::mapping {

/// One operand at one level. Traffic is to and from all copies of the buffer together.
struct OperandCost {
  int64_t read_bytes = 0;
  int64_t written_bytes = 0;
  int64_t buffer_bytes = 0;  ///< In one copy; 0 where it only passes through.
  /// The axes that it lacks, and whose loops make it move more than once.
  AxisSet repeated_by;

  int64_t traffic_bytes() const { return read_bytes + written_bytes; }
};

struct LevelCost {
  std::vector<OperandCost> operands;
  int64_t traffic_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t copies = 1;  ///< Of the buffer that get work.
  bool fits = true;
};

struct Cost {
  std::vector<LevelCost> levels;  ///< As in the mapping.
  double flops = 0;
  /// Modelled: the busiest of arithmetic and each memory. 0 if the architecture gives no rate.
  double seconds = 0;
  std::string limit;  ///< "arithmetic", or a memory's name.

  /// To and from main memory.
  int64_t traffic_bytes() const { return levels.front().traffic_bytes; }
  bool fits() const;
};

/// Exact, in closed form. The mapping keeps to the rules that `read_study` enforces.
Cost cost_of(const Workload& workload, const Architecture& architecture, const Mapping& mapping);

/// Those that fit come first, then the faster, then those with less traffic from the outside in.
bool is_better(const Cost& a, const Cost& b);

}  // namespace sunward::mapping
