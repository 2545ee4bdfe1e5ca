#include "sunward/analysis/bound/mapping/comparison.h"

#include <algorithm>

namespace sunward::mapping {
namespace {

/// It looks at the outermost buffer that both use, and where `own` has more traffic.
std::optional<Difference> difference_from(const Found& best, const Found& own) {
  for (size_t level = 0; level < std::min(best.cost.levels.size(), own.cost.levels.size());
       ++level) {
    const LevelCost& ours = own.cost.levels[level];
    const LevelCost& theirs = best.cost.levels[level];
    if (best.mapping.levels[level].buffer != own.mapping.levels[level].buffer) break;
    if (ours.traffic_bytes <= theirs.traffic_bytes) continue;
    Difference largest{level};
    for (size_t i = 0; i < ours.operands.size(); ++i) {
      const int64_t extra = ours.operands[i].traffic_bytes() - theirs.operands[i].traffic_bytes();
      if (extra > largest.extra_bytes) largest = {level, i, extra};
    }
    return largest;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Ranked> rank(const Study& study) {
  std::vector<Ranked> ranked;
  for (const Mapping& mapping : study.mappings)
    ranked.push_back({{mapping, cost_of(study.workload, study.architecture, mapping)}});
  std::ranges::stable_sort(ranked, is_better,
                           [](const Ranked& each) -> const Cost& { return each.found.cost; });
  for (Ranked& each : ranked) each.difference = difference_from(ranked[0].found, each.found);
  return ranked;
}

}  // namespace sunward::mapping
