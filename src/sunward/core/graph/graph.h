#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/graph/expr.h"

namespace sunward {

/// Places in Graph::tensors and Graph::layers. Rewrites only append to those, so a tensor's id
/// names the same values in a graph and in every graph rewritten from it.
using TensorId = SourceId;
using LayerId = int;

struct Tensor {
  std::string name;  ///< The model's own, for inputs, outputs and weights. A user's text.
  DType type = DType::f32;
  Shape shape;
  std::optional<Array> data;         ///< Set for a constant.
  std::optional<ValueRange> values;  ///< Set for a table, which indices may read: see tables.h.
  /// How many of Graph::flow's controls come before it. A rewrite's own tensors have none.
  std::optional<size_t> stage;
};

/// An operator of the source model.
struct Layer {
  std::string name;       ///< A user's text.
  std::string operation;  ///< Such as "Conv".
};

/// A named dimension of the model, which Index::symbol(variable, range) stands for.
struct SizeSymbol {
  std::string name;  ///< A user's text.
  std::string variable;
  Range range;
  bool is_count = false;  ///< A control sets it, and not the caller. Counts come last in a graph.
};

/// output[axes] = body
struct Map {};

/// output[axes] = the reducer over `body`, for all values of these axes where `domain` holds.
/// `body` is not evaluated elsewhere. argmin and argmax have one axis and give an i64.
struct Reduce {
  Reducer reducer = Reducer::sum;
  Axes axes;
  Predicate domain;
};

/// output[..., i, ...] = the reducer over body[..., j, ...] for j <= i, along dimension `dim`.
struct Scan {
  Reducer reducer = Reducer::sum;
  size_t dim = 0;
};

/// output = the i64 positions along `dim` that put `body` in order, stably, with NaN largest.
/// An output that is shorter there than the axis keeps the first ones: top-k.
struct Sort {
  size_t dim = 0;
  bool descending = false;
};

/// output = base; then, in row-major order of the axes, output[position] = body, or that joined to
/// the old value by `combine`. `position` has one i64 per dimension; outside it is a run-time
/// error.
struct Scatter {
  TensorId base = 0;
  std::vector<Expr> position;
  std::optional<Reducer> combine;
  /// A promise that no two positions are equal, so that a GPU may write all at once.
  bool is_distinct = false;
};

/// Defines one immutable tensor.
struct Node {
  TensorId output = 0;
  Axes axes;
  Expr body;
  std::variant<Map, Reduce, Scan, Sort, Scatter> kind;
  std::vector<LayerId> layers;  ///< Where it came from, kept through every fusion.

  bool is_map() const { return std::holds_alternative<Map>(kind); }
  const Reduce* reduce() const { return std::get_if<Reduce>(&kind); }
  /// `axes`, then those of a reduction.
  Axes all_axes() const;
  /// The body, then a scatter's positions.
  std::vector<Expr> expressions() const;
  /// The distinct tensors that it reads, and those of them that its indices do.
  std::vector<TensorId> inputs() const;
  std::vector<TensorId> tables() const;
  Indices lookups() const;
};

/// An output that may share the memory of an input of the same type and shape, as a KV cache does.
struct State {
  TensorId input = 0;
  TensorId output = 0;
};

/// A condition without which the source model refuses to run, such as an assertion of its own.
struct Requirement {
  TensorId tensor = 0;  ///< Computing it fails where the condition does not hold.
  std::string message;  ///< A user's text.
};

/// What a call does between two stages of nodes: see flow.h.
struct Control {
  enum class Kind : uint8_t {
    measure,    ///< count = source, an i64 scalar.
    copy,       ///< variable = source
    rename,     ///< The same from a variable that is done with, whose memory it takes over.
    branch,     ///< If source, a boolean scalar, and up to its `otherwise`.
    otherwise,  ///< Up to its `end`.
    loop,       ///< For count = 0, 1 and so on below `turns`, while the variable `source` holds.
    end,
  };

  Kind kind = Kind::end;
  std::optional<TensorId> source;
  std::optional<TensorId> variable;
  Size count;                 ///< A size symbol.
  std::optional<Size> turns;  ///< A loop has these, or a source, or both.
};

struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;  ///< Each after those that it reads.
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;  ///< Distinct, and each defined by a node.
  std::vector<Layer> layers;
  std::vector<SizeSymbol> symbols;
  std::vector<State> states;
  std::vector<Requirement> requirements;
  std::vector<Control> flow;

  const Tensor& tensor(TensorId id) const { return tensors.at(id); }
  TensorId add_tensor(Tensor tensor);
  bool is_output(TensorId id) const;
  /// tensor[indices]
  Expr at(TensorId id, Indices indices, const Predicate& guard = {}) const;
};

/// Appends the nodes that make a call fail unless `condition` holds at every point of the axes.
void add_requirement(Graph& graph, const Axes& axes, const Expr& condition, std::string message,
                     const std::vector<LayerId>& layers);

/// For each tensor, places in Graph::nodes: of the node that defines it (-1 for none), and of
/// those that read it.
std::vector<int> producers_of(const Graph& graph);
std::vector<std::vector<int>> consumers_of(const Graph& graph);

/// Applies `change` to each of the node's expressions.
Node map_expressions(Node node, const std::function<Expr(const Expr&)>& change);
/// Replaces variables in the node's extents, expressions and domain.
Node substitute(Node node, const Substitution& values);

}  // namespace sunward
