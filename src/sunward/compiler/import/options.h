#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/graph/index.h"
#include "sunward/core/graph/left_out.h"

namespace sunward {

struct ImportOptions {
  /// From --dim. One value fixes the dimension, and more make it a size symbol. Dimension 0 of the
  /// input "x" is called "x.0" if the model gives it no name. The most of "count0" and so on is
  /// that count's capacity.
  std::map<std::string, Range> dims;
  /// The shapes of real inputs, by name. They fix the dimensions that `dims` does not mention, and
  /// must agree with the rest.
  std::map<std::string, Dims> input_dims;
  /// The same, in the order of the inputs.
  std::vector<Dims> positional_input_dims;
  /// The graph will only be counted. Its weights may then be unaligned, or missing and read as
  /// zeros, and random numbers cost nothing.
  bool only_counted = false;
  /// The graph is for the interpreter or for counting, which do best without a flow.
  bool unrolls_loops = false;
  /// If set, operators that are not supported are left out and listed here, and not refused.
  std::vector<LeftOut>* left_out = nullptr;
};

}  // namespace sunward
