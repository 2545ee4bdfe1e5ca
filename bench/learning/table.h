#pragma once

#include "sunward/base/files.h"
#include "sunward/knowledge/actor.h"

// One table of measured times, which every policy is replayed on.

namespace sunward::learning {

struct Point {
  Schedule schedule;
  double ratio = 1;     ///< Its time over the default schedule's.
  double confirmed = 0;  ///< The same from later races, for the leaders; or 0.
  std::vector<std::pair<size_t, double>> moves;  ///< To other points, with the mapping model's ratio.
};

struct Landscape {
  std::string model;
  knowledge::Subject start;
  std::vector<Point> points;  ///< The default schedule is first.
};

std::vector<Landscape> measure(const Path& model, size_t points);

std::string table_line(const Landscape& landscape);
std::vector<Landscape> read_table(const Path& file);

/// The comparisons that docs/knowledge.md reports. Without `other`, each model is held out in turn.
void replay(const std::vector<Landscape>& table, const std::vector<Landscape>& other);

}  // namespace sunward::learning
