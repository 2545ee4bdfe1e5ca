#pragma once

#include <optional>
#include <vector>

#include "sunward/compiler/import/symbolic.h"
#include "sunward/core/graph/builder.h"

namespace sunward {

/// Works out the tensors that depend on no input, while a graph is being built.
///
/// Models compute their shapes with ordinary operators. Evaluating the nodes that those built,
/// rather than the operators, lets every operator take part with no rule of its own.
class KnownValues {
 public:
  explicit KnownValues(Builder& builder) : builder_(&builder) {}

  /// A plainer tensor with the same elements if they are known and few, else `id`.
  TensorId simplified(TensorId id);
  /// The elements, if they depend on no size symbol either and take no great work.
  std::optional<Array> array(TensorId id);
  /// The elements, if they are integers that are known as formulas.
  std::optional<std::vector<Size>> sizes(TensorId id);
  /// Whether the elements are known, as numbers or as formulas.
  bool has(TensorId id);
  /// The first element of a tensor that is not empty, if it is known as a formula.
  std::optional<Ratio> first_ratio(TensorId id);

 private:
  /// What it takes to evaluate a tensor: the most that it or anything before it takes.
  enum class Effort : uint8_t { small, large, impossible };

  struct Entry {
    Effort effort = Effort::impossible;
    std::optional<size_t> pending_node;  ///< Its node, until that has been tried.
    std::optional<Array> array;
    std::optional<SymbolicValues> symbolic;
  };

  const Graph& graph() const { return builder_->graph(); }
  void notice_new_nodes();
  Effort effort_of(const Node& node) const;
  const Entry& evaluated(TensorId id);
  void evaluate(const Node& node);
  Array evaluate_on_arrays(Node node) const;
  std::optional<SymbolicValue> element(TensorId id, int64_t offset) const;

  Builder* builder_;
  std::vector<Entry> entries_;  ///< By TensorId.
  size_t nodes_seen_ = 0;
  size_t roll_backs_seen_ = 0;
};

}  // namespace sunward
