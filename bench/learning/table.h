#pragma once

#include "sunward/core/base/files.h"
#include "sunward/tuning/knowledge/actor.h"
#include "sunward/tuning/optimize/optimize.h"

// One table of measured times, which every policy is replayed on.

namespace sunward::learning {

struct Point {
  Schedule schedule;
  double ratio = 1;      ///< Its time over the default schedule's.
  double confirmed = 0;  ///< The same from later races, for the leaders; or 0.
  std::vector<std::pair<size_t, double>>
      moves;  ///< To other points, with the mapping model's ratio.
};

struct Landscape {
  std::string model;
  knowledge::Subject start;
  std::vector<Point> points;  ///< The default schedule is first.
};

std::vector<Landscape> measure(const Graph& graph, const std::string& name,
                               const OptimizeOptions& options, size_t points);

std::string table_line(const Landscape& landscape);
std::vector<Landscape> read_table(const Path& file);

/// What training learns of a kernel: every move from the default, and from the best of those if it
/// gains 3%.
std::vector<std::vector<knowledge::Trial>> training_trials(const Landscape& landscape);

/// Prints the comparisons that docs/tuning/knowledge.md reports.
void replay(const std::vector<Landscape>& training, const std::vector<Landscape>& held_out);

}  // namespace sunward::learning
