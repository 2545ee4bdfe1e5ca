#pragma once

#include <functional>
#include <map>
#include <string>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// The choices that sizes from data and loops leave open.
struct FlowOptions {
  std::map<std::string, Range> capacities;  ///< By the name of a count.
  int64_t open_capacity = 1 << 20;  ///< For the others, if nothing in the model limits them.
  int64_t most_unrolled = 32;       ///< A loop with a known number of turns, up to this.
};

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
  explicit Builder(FlowOptions options) : options_(std::move(options)) {}
  /// For a rewrite, whose nodes get no stage.
  explicit Builder(Graph graph) : graph_(std::move(graph)), gives_stages_(false) {}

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

  // What ops/control.h and ops/counts.h are made of.

  const FlowOptions& options() const { return options_; }
  /// A new count. Without `most`, its capacity is the open one.
  Size count_symbol(int64_t least, std::optional<int64_t> most);
  void control(Control control);
  /// A tensor that copies will fill. Nodes may read it once it is declared.
  TensorId variable(DType type);
  void declare_variable(TensorId id, Shape shape);
  /// The turns of the loops that are open, the outermost first.
  Indices open_turns() const;

  /// What `make` gave for this key before, if that was in no branch or loop that has ended since.
  Size remembered(const std::string& key, const std::function<Size()>& make);

  /// How far the graph had got.
  struct Mark {
    size_t tensors = 0;
    size_t nodes = 0;
    size_t inputs = 0;
    size_t symbols = 0;
    size_t requirements = 0;
    size_t controls = 0;
    size_t memories = 0;
    size_t regions = 0;
    size_t all_layers = 0;
    std::vector<LayerId> layers;
  };
  Mark mark() const;
  /// Undoes all that was added since.
  void roll_back(const Mark& mark);
  const std::vector<Mark>& roll_backs() const { return roll_backs_; }

  Shape shape(TensorId id) const { return graph_.tensor(id).shape; }
  DType type(TensorId id) const { return graph_.tensor(id).type; }
  Expr at(TensorId id, Indices indices) const { return graph_.at(id, std::move(indices)); }

  const Graph& graph() const { return graph_; }
  Graph finish() && { return std::move(graph_); }

 private:
  /// An open branch or loop.
  struct Region {
    size_t control = 0;
    size_t memories = 0;  ///< How many there were before it.
  };

  void give_stage(TensorId id);
  void forget_from(size_t memories);

  Graph graph_;
  std::vector<LayerId> layers_;
  FlowOptions options_;
  bool gives_stages_ = true;
  std::vector<Region> regions_;
  std::map<std::string, Size> memories_;
  std::vector<std::string> memory_keys_;  ///< In the order of their making.
  std::vector<Mark> roll_backs_;
};

}  // namespace sunward
