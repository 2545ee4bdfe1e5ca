#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "sunward/check/reaching.h"

namespace sunward::check {

/// One way in which a value comes to carry a label.
struct Strand {
  Index value;
  Facts facts;             ///< Beyond those of the site.
  Axes choices;            ///< Variables that take every value that the facts allow.
  bool is_certain = true;  ///< If not, the label may be missing even where the facts hold.
  /// If set, this stands for all the strands of that instance, and `value` means nothing.
  std::optional<Instance> pending;

  /// With other names for its choices, which end in `suffix`.
  Strand renamed(const std::string& suffix) const;
};
using Strands = std::vector<Strand>;

/// Follows one label from the inputs to every read.
class LabelFlow {
 public:
  /// With `for_meeting`, the label ends at any reduction that is no product.
  LabelFlow(const Sites& sites, ReachingWrites& writes, Prover& prover, std::string label,
            bool for_meeting);

  Strands of_read(const Site& site, const Access& read);
  /// What the site's store adds to its target.
  Strands of_store(const Site& site);

 private:
  Strands merged(const Site& site, const Strands& strands);
  Strands from_tags(const Site& site, const Access& read);
  Strands along(const Edge& edge, const Strands& strands) const;
  Strands resolved(Strands strands) const;
  Strands close_cycles(const Site& site, Strands strands);
  Strand earlier_turns(const Site& site, const Strands& cycles, Axes& turns);

  const Sites& sites_;
  ReachingWrites& writes_;
  Prover& prover_;
  std::string label_;
  bool for_meeting_;
  std::set<tile::BufferId> carriers_;  ///< The buffers that it may get into.
  std::set<const Site*> under_way_;
  std::map<const Site*, Strands> stores_;
};

}  // namespace sunward::check
