#pragma once

#include <span>
#include <string_view>

namespace sunward::knowledge {

struct Technique {
  std::string_view name;
  std::string_view style;   ///< "simd", "simt" or "any".
  std::string_view causes;  ///< That it answers, as the profiler names them.
  std::string_view mechanism;
  std::string_view preconditions;
  std::string_view invariants;
};

std::span<const Technique> catalogue();

}  // namespace sunward::knowledge
