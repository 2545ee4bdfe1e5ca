#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sunward/analysis/bound/footprint.h"
#include "sunward/analysis/bound/roles.h"

namespace sunward::bound {

struct Read {
  TensorId tensor = 0;  ///< Never a view.
  Footprint footprint;
};

/// Finds the elements that nodes touch, through any views.
class ReadFinder {
 public:
  ReadFinder(const Roles& roles, PointCounter& counter) : roles_(&roles), counter_(&counter) {}

  /// Says that this scatter changes its base in place, so that it touches only what it writes, and
  /// its readers find the rest in the base. Gives the fewest elements that it writes.
  int64_t put_in_place(TensorId scatter);
  std::vector<Read> reads_of(const Node& node);

 private:
  struct Access;

  std::vector<Read> reads_of_base(const Node& node, const Scatter& scatter);
  std::vector<Read> follow(std::vector<Access> pending);
  Footprint footprint(const Access& access);
  bool place_known_positions(const Access& access, Footprint& footprint);
  std::vector<Scalar> evaluate(const Axes& axes, const Expr& constant);

  const Roles* roles_;
  PointCounter* counter_;
  std::map<TensorId, int64_t> in_place_;  ///< What `put_in_place` gave.
  std::optional<Graph> scratch_;  ///< The graph, with nodes added to evaluate constant positions.
};

}  // namespace sunward::bound
