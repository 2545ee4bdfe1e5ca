#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "sunward/core/base/files.h"
#include "sunward/core/graph/graph.h"

// The `.graph` text form, which docs/core/graph.md describes.

namespace sunward {

constexpr int kGraphTextVersion = 1;

struct PrintOptions {
  /// A constant with more elements is written as `elided`, and the text cannot be read back.
  int64_t largest_constant = kMaxElements;
};

std::string print_graph(const Graph& graph, const PrintOptions& options = {});

/// The result is validated. Its axes are named as Builder names them, so that no name from the text
/// reaches generated code. `origin` is the file that errors name, in whose folder `npy` files lie.
Graph parse_graph(std::string_view text, const Path& origin = "text.graph");
Graph read_graph(const Path& path);

}  // namespace sunward
