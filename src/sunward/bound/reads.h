#pragma once

#include <optional>
#include <vector>

#include "sunward/bound/footprint.h"
#include "sunward/bound/roles.h"

namespace sunward::bound {

struct Read {
  TensorId tensor = 0;  ///< Never a view.
  Footprint footprint;
};

/// Finds the elements that nodes touch, through any views.
class ReadFinder {
 public:
  ReadFinder(const Roles& roles, PointCounter& counter) : roles_(&roles), counter_(&counter) {}

  std::vector<Read> reads_of(const Node& node);

 private:
  struct Access;

  std::vector<Read> follow(std::vector<Access> pending);
  Footprint footprint(const Access& access);
  bool place_known_positions(const Access& access, Footprint& footprint);
  std::vector<Scalar> evaluate(const Axes& axes, const Expr& constant);

  const Roles* roles_;
  PointCounter* counter_;
  std::optional<Graph> scratch_;  ///< The graph, with nodes added to evaluate constant positions.
};

}  // namespace sunward::bound
