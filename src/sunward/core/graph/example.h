#pragma once

#include <string>
#include <vector>

#include "sunward/array.h"

namespace sunward {

/// What a model's own framework gave for some inputs.
struct Example {
  std::string framework;
  std::vector<Array> inputs;
  std::vector<Array> outputs;
  /// What it gave with every float widened to fp64. Empty if it could not run so.
  std::vector<Array> exact;
  /// The name of the Trouble that the inputs were drawn for. Empty for the user's own.
  std::string trouble;
};

}  // namespace sunward
