#pragma once

#include <string>
#include <vector>

#include "sunward/analysis/bound/mapping/comparison.h"
#include "sunward/core/base/files.h"

namespace sunward {

/// One mapping for `mapping cost`, and several for `mapping compare`.
struct MappingReport {
  mapping::Study study;
  std::vector<mapping::Ranked> ranked;
};

struct MappingSearchReport {
  mapping::Study study;
  mapping::Search search;
};

std::string terminal_text(const MappingReport& report);
std::string terminal_text(const MappingSearchReport& report);
std::string json_text(const MappingReport& report);
std::string json_text(const MappingSearchReport& report);

}  // namespace sunward
