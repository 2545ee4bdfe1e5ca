#pragma once

#include "sunward/app/api/requests.h"

namespace sunward {

/// As the flags of `sunward bound` are typed.
struct BoundSettings {
  std::vector<std::string> machines;  ///< Each may be several, with commas. By default the host.
  std::string cache = "warm";
  std::optional<int> threads;
  bool backward = false;
  std::string precision;
  std::string phase;
  std::vector<std::string> sweeps;  ///< NAME=A,B,C
  std::string deadline;
};

BoundReport bound_model(const ModelRequest& request, const BoundSettings& settings);

}  // namespace sunward
