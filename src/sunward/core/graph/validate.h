#pragma once

#include <cstdint>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// The parts of `validate`, for a reader that wants to say which line of its file is at fault.
/// They throw InputError, with a message that does not name the tensor or node under test.
class Validator {
 public:
  explicit Validator(const Graph& graph) : graph_(&graph) {}

  void check_tensor(const Tensor& tensor) const;
  /// All but the order of the nodes.
  void check_node(const Node& node);

 private:
  void check_variables(const Index& index, const Axes& axes) const;
  void check_size(const Size& size) const;
  void check_kind(const Node& node) const;
  void check_load(const ExprNode& load, const Axes& axes, const Predicate& domain);
  void check_inside(const Index& index, const Size& extent, const std::string& what,
                    const Axes& axes, const Predicate& where);
  void check_index(const Index& index, const Axes& axes, const Predicate& where);
  const Tensor& tensor(TensorId id) const;

  const Graph* graph_;
  /// Steps of search left for the loads that algebra does not prove: a few seconds in all.
  int64_t effort_ = 200'000'000;
};

/// Throws InputError unless each state pairs an output with an input of its own, alike in form.
void check_states(const Graph& graph);

}  // namespace sunward
