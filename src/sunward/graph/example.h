#pragma once

#include <string>
#include <vector>

#include "sunward/base/array.h"

namespace sunward {

/// What a model's own framework gave for some inputs.
struct Example {
  std::string framework;
  std::vector<Array> inputs;
  std::vector<Array> outputs;
};

}  // namespace sunward
