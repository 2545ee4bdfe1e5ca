#pragma once

#include <fmt/format.h>

#include <string>

#include "sunward/analysis/bound/bound.h"
#include "sunward/core/graph/text.h"

namespace sunward {

/// Round numbers: 200 FLOP/s, 200 operations/s, and a cache of 1,000 bytes.
inline Machine toy_machine() {
  return {.name = "toy",
          .engines = {{"core", 2, {{DType::f32, 100, 100}}}},
          .memories = {{"L1", 500, 2, 1000}, {"DRAM", 1 << 30, 1, 100}}};
}

/// The graph of these statements, whose output is `y`.
inline Graph graph_of(const std::string& statements) {
  return parse_graph("sunward graph 1\n" + statements + "\noutput y");
}

}  // namespace sunward
