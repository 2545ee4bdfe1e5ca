#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sunward/compiler/gemm/product.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/graph.h"

// `.gemm` files. docs/compiler/gemm.md is their manual.

namespace sunward::gemm {

/// A product's place in the graph.
struct Call {
  Product product;
  TensorId left = 0;  ///< As it lies in memory, as do the others.
  TensorId right = 0;
  std::vector<TensorId> extras;
  /// Its nodes: a sum and its epilogue, for each group if there are any, and then their
  /// concatenation.
  size_t first_node = 0;
  size_t node_count = 0;
};

struct Description {
  Architecture architecture = Architecture::sm_80;
  Graph graph;              ///< What the file means, on any target.
  std::vector<Call> calls;  ///< In order. Every other node is a transform's map.

  bool uses_tf32() const;
};

/// Both throw InputError, with the line and a fix, unless every product passes the rules.
/// `sizes` replaces the values of the file's named sizes.
Description parse_description(std::string_view text, const Path& name,
                              const std::map<std::string, int64_t>& sizes = {});
Description read_description(const Path& file, const std::map<std::string, int64_t>& sizes = {});

}  // namespace sunward::gemm
