#pragma once

#include <functional>
#include <string>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// Appends tensors and nodes to a graph. The operators in `ops/` are written with it.
class Builder {
 public:
  using Element = std::function<Expr(const Indices& at)>;

  /// One term of a reduction, and where it counts.
  struct Term {
    Expr value;
    Predicate domain;
  };
  using Terms = std::function<Term(const Indices& at, const Indices& over)>;

  Builder() = default;
  explicit Builder(Graph graph) : graph_(std::move(graph)) {}

  /// The nodes added from now on belong to this layer.
  void begin_layer(std::string name, std::string operation);

  /// The same name gives the same symbol.
  Size symbol(const std::string& name, Range range);
  TensorId input(std::string name, DType type, Shape shape);
  TensorId constant(Array data, std::string name = {});
  /// Copies the tensor first if it is an input, a constant or an output already.
  void output(TensorId id, std::string name);

  /// Whether it is none of those.
  bool is_fresh_result(TensorId id) const;
  /// Makes the last output the next state of the input at this position.
  void update_in_place(size_t input) {
    graph_.states.push_back({graph_.inputs.at(input), graph_.outputs.back()});
  }

  /// Makes a call fail with this message unless every element of the boolean tensor is true.
  void require(TensorId condition, std::string message);

  /// Makes a tensor of i32 or i64 a table, whose elements `lookup` gives as indices.
  TensorId declare_range(TensorId id, const ValueRange& values);
  Index lookup(TensorId table, const Indices& indices) const;

  TensorId map(const Shape& shape, const Element& element);
  TensorId reduce(Reducer reducer, const Shape& shape, const Shape& over, const Terms& terms);
  /// Adds any node, and gives it a new output tensor and the current layer.
  TensorId add(Node node, DType type, Shape shape);

  Shape shape(TensorId id) const { return graph_.tensor(id).shape; }
  DType type(TensorId id) const { return graph_.tensor(id).type; }
  Expr at(TensorId id, Indices indices) const { return graph_.at(id, std::move(indices)); }

  const Graph& graph() const { return graph_; }
  Graph finish() && { return std::move(graph_); }

 private:
  Graph graph_;
  std::vector<LayerId> layers_;
};

}  // namespace sunward
