#pragma once

#include <vector>

#include "sunward/compiler/rewrite/plan.h"

// Which elements of its inputs a group's results come from, going by the nodes' index maps alone.

namespace sunward::prove {

/// A box of an input that no load of another part touches, as Q, K and V are in one tensor.
struct InputPart {
  TensorId tensor = 0;
  std::vector<Range> box;
};

/// A chain of loads from an expression back to an input.
struct Route {
  size_t part = 0;
  Indices element;
  Axes free;  ///< The reduction axes and indirect positions on the way.
  Predicate guard;
  bool is_exact = true;     ///< All values of `free` that the guard allows are read.
  bool is_reduced = false;  ///< On the way is a reduction that is no product.
};

class Footprints {
 public:
  /// The stages are maps and reductions.
  Footprints(const Graph& graph, const Group& group);

  const std::vector<InputPart>& parts() const { return parts_; }
  /// In terms of axes e0, e1 and so on, for an element of a stage's tensor.
  const std::vector<Route>& of_tensor(TensorId tensor) const { return by_tensor_.at(tensor); }
  std::vector<Route> of_expression(const Expr& expr) const;

 private:
  void add_part(const Expr& read);
  std::vector<Range> box_of(const Expr& read) const;
  std::vector<Route> of_load(const Expr& read) const;

  const Graph& graph_;
  std::vector<InputPart> parts_;
  std::map<TensorId, std::vector<Route>> by_tensor_;
};

bool is_product(const Node& node);

/// The least or the most that `index` is for any values of `free`, if it is linear in them.
std::optional<Index> extreme_over(const Index& index, const Axes& free, bool is_most);

}  // namespace sunward::prove
