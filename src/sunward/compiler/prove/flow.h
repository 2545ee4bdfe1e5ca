#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "sunward/compiler/prove/reaching.h"

namespace sunward::prove {

/// One way in which a value comes to carry a label.
struct LabelPath {
  Index value;
  Facts facts;             ///< Beyond those of the site.
  Axes choices;            ///< Variables that take every value that the facts allow.
  bool is_certain = true;  ///< If not, the label may be missing even where the facts hold.
  /// If set, this stands for all the paths of that instance, and `value` means nothing.
  std::optional<Instance> pending;

  /// With other names for its choices, which end in `suffix`.
  LabelPath renamed(const std::string& suffix) const;
};
using LabelPaths = std::vector<LabelPath>;

/// Follows one label from the inputs to every read.
class LabelFlow {
 public:
  /// With `for_meeting`, the label ends at any reduction that is no product.
  LabelFlow(const Sites& sites, ReachingWrites& writes, Prover& prover, std::string label,
            bool for_meeting);

  LabelPaths of_read(const Site& site, const Access& read);
  /// What the site's store adds to its target.
  LabelPaths of_store(const Site& site);

 private:
  LabelPaths merged(const Site& site, const LabelPaths& paths);
  LabelPaths from_tags(const Site& site, const Access& read);
  LabelPaths along(const Edge& edge, const LabelPaths& paths) const;
  LabelPaths resolved(LabelPaths paths) const;
  LabelPaths close_cycles(const Site& site, LabelPaths paths);
  LabelPath earlier_turns(const Site& site, const LabelPaths& cycles, Axes& turns);

  const Sites& sites_;
  ReachingWrites& writes_;
  Prover& prover_;
  std::string label_;
  bool for_meeting_;
  std::set<tile::BufferId> carriers_;  ///< The buffers that it may get into.
  std::set<const Site*> under_way_;
  std::map<const Site*, LabelPaths> stores_;
};

}  // namespace sunward::prove
