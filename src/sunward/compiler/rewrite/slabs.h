#pragma once

#include <map>
#include <optional>
#include <set>

#include "sunward/compiler/rewrite/plan.h"

namespace sunward {

/// The elements from `start` on, along one dimension.
struct Span {
  Index start;
  int64_t size = 0;
};
using Box = std::vector<Span>;

/// Cuts one tensor into slabs along a dimension, and works back through the nodes before it to the
/// box of each tensor that a slab needs. Boxes may overlap, as under a sliding window.
class SlabCut {
 public:
  /// `variable` numbers the slabs.
  SlabCut(const Plan& plan, TensorId last, size_t dim, int64_t size, const std::string& variable);

  /// Takes in the node, whose readers must have been taken, unless its box has no fixed size. One
  /// that `leaves` the slabs must be shared out among them exactly.
  bool take(const Node& node, bool leaves);

  const Axis& slab() const { return slab_; }
  int64_t volume(TensorId id) const;
  /// The slabs in which no box crosses the edge of its tensor. It may be empty.
  Range interior() const;
  /// The nodes taken, for these slabs: the interior or any one. It has layouts but no groups.
  Plan plan_for(Range slabs) const;

 private:
  Index number() const { return Index::symbol(slab_.name, {0, slab_.extent.value() - 1}); }
  std::optional<Box> share_of(TensorId id, const Box& needed) const;
  void require(const Expr& read);

  const Plan& plan_;
  Axis slab_;
  std::map<TensorId, std::optional<Box>> boxes_;  ///< Without a value if no box will do.
  std::vector<const Node*> taken_;                ///< The last one first.
  std::set<TensorId> leaving_;
};

}  // namespace sunward
