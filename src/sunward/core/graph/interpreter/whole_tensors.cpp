#include <algorithm>
#include <map>

#include "sunward/core/base/parallel.h"
#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/interpreter/node_kinds.h"
#include "sunward/error.h"

namespace sunward {
namespace interpreter {
namespace {

/// Tensors in memory. Threads may read it while none changes it.
class StoredTensors : public TensorSource {
 public:
  void put(TensorId id, const Array& array) { tensors_[id] = row_major(array); }
  bool has(TensorId id) const { return tensors_.contains(id); }
  void drop(TensorId id) { tensors_.erase(id); }

  void put_constants_of(const Graph& graph, const Node& node) {
    for (const TensorId id : node.inputs()) {
      if (const auto& data = graph.tensor(id).data) put(id, *data);
    }
  }

  const StridedValues* stored(TensorId id) override {
    const auto found = tensors_.find(id);
    if (found == tensors_.end()) throw Error("tensor {} is read but has no value", id);
    return &found->second;
  }

  void fetch(TensorId id, std::span<const int64_t> /*offsets*/, Scalar* /*values*/) override {
    throw Error("tensor {} is read but has no value", id);
  }

 private:
  std::map<TensorId, StridedValues> tensors_;
};

/// Fills `output` with one node's values.
class NodeRunner {
 public:
  NodeRunner(const Context& context, const Node& node, Array output, int threads)
      : context_(context), node_(&node), output_(std::move(output)) {
    constexpr double kPointsPerThread = 1 << 16;  // Fewer are not worth a thread's start.
    double points = 1;
    for (const Axis& axis : node.all_axes()) points *= static_cast<double>(axis.extent.value());
    threads_ = static_cast<int>(std::clamp<double>(points / kPointsPerThread, 1, threads));
  }

  void operator()(const Map& /*map*/) const {
    in_parts([&](int64_t part) {
      Sweep sweep(context_, node_->axes, 0, {node_->body});
      for_share(part, sweep.block_count(), [&](int64_t number) {
        const int64_t first = sweep.evaluate(number);
        store(output_, first, sweep.block().values());
      });
    });
  }

  void operator()(const Reduce& /*reduce*/) const {
    in_parts([&](int64_t part) {
      Reduction reduction(context_, *node_);
      for_share(part, output_.size(), [&](int64_t i) { output_.set(i, reduction.at(i)); });
    });
  }

  void operator()(const Scan& scan) const { run_lines(scan.dim); }
  void operator()(const Sort& sort) const { run_lines(sort.dim); }

  void operator()(const Scatter& scatter) const {
    const Array& base = context_.source->stored(scatter.base)->data;
    std::vector<Scalar> values(base.size());
    for (int64_t i = 0; i < base.size(); ++i) values[i] = base.at(i);
    const std::vector<int64_t> targets = scatter_targets(context_, *node_);
    Sweep sweep(context_, node_->axes, 0, {node_->body});
    for (int64_t number = 0; number < sweep.block_count(); ++number) {
      int64_t point = sweep.evaluate(number);
      for (const Scalar update : sweep.block().values()) {
        Scalar& value = values[targets[point++]];
        value = scattered(*node_, context_.precision, value, update);
      }
    }
    store(output_, 0, values);
  }

 private:
  int64_t part_count() const { return threads_ == 1 ? 1 : int64_t{threads_} * 4; }

  void in_parts(const std::function<void(int64_t)>& body) const {
    if (output_.size() > 0) parallel_for(part_count(), threads_, body);
  }

  template <class Body>
  void for_share(int64_t part, int64_t count, const Body& body) const {
    const int64_t end = count * (part + 1) / part_count();
    for (int64_t i = count * part / part_count(); i < end; ++i) body(i);
  }

  void run_lines(size_t dim) const {
    in_parts([&](int64_t part) {
      Lines lines(context_, *node_, output_.dims());
      for_share(part, output_.size() / output_.dims()[dim], [&](int64_t line) {
        int64_t position = 0;
        for (const Scalar value : lines.evaluate(line)) {
          output_.set(lines.offset_of(line, position++), value);
        }
      });
    });
  }

  Context context_;
  const Node* node_;
  Array output_;
  int threads_ = 1;
};

DType result_type(const Node& node) {
  const bool gives_positions = std::holds_alternative<Sort>(node.kind) ||
                               (node.reduce() != nullptr && finds_position(node.reduce()->reducer));
  return gives_positions ? DType::i64 : node.body.type();
}

int64_t result_size(const Graph& graph, const Node& node, const Dims& dims) {
  if (const auto* scatter = std::get_if<Scatter>(&node.kind)) {
    return element_count(to_dims(graph.tensor(scatter->base).shape));
  }
  Dims extents = to_dims(extents_of(node.axes));
  if (const auto* sort = std::get_if<Sort>(&node.kind)) {
    extents.at(sort->dim) = std::min(extents.at(sort->dim), dims.at(sort->dim));
  }
  return element_count(extents);
}

Array converted(const Array& array, DType type) {
  if (array.type() == type) return array;
  Array result(type, array.dims());
  for (int64_t i = 0; i < array.size(); ++i) {
    result.set(i, convert(array.at(i), array.type(), type));
  }
  return result;
}

Array run(const Context& context, const Node& node, DType type, const Dims& dims, int threads) {
  const Array output(type, dims);
  std::visit(NodeRunner(context, node, output, std::max(threads, 1)), node.kind);
  return output;
}

void put_inputs(const Graph& graph, const std::vector<Array>& inputs, StoredTensors& tensors) {
  if (inputs.size() != graph.inputs.size()) {
    throw InputError("the model takes {} inputs, but {} were given", graph.inputs.size(),
                     inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& tensor = graph.tensor(graph.inputs[i]);
    const Dims dims = to_dims(tensor.shape);
    if (inputs[i].type() != tensor.type || inputs[i].dims() != dims) {
      throw InputError("input {} must be {}, but {} was given", quote(tensor.name),
                       describe(tensor.type, dims), describe(inputs[i].type(), inputs[i].dims()));
    }
    tensors.put(graph.inputs[i], inputs[i]);
  }
}

/// One run of a whole graph.
class GraphRunner {
 public:
  GraphRunner(const Graph& graph, int threads)
      : graph_(graph), sized_(graph), consumers_(consumers_of(graph)), threads_(threads) {
    place_in_stages(sized_);
    nodes_by_stage_.resize(graph.flow.size() + 1);
    for (int place = 0; place < std::ssize(graph.nodes); ++place)
      nodes_by_stage_[stage_of(sized_, graph.nodes[place].output)].push_back(place);
  }

  std::vector<Array> run(const std::vector<Array>& inputs) {
    put_inputs(graph_, inputs, tensors_);
    for (const TensorId id : graph_.inputs) check_range(id);
    follow(graph_.flow, graph_.symbols, Dims(graph_.symbols.size()),
           {.run_stage = std::bind_front(&GraphRunner::run_stage, this),
            .read = [&](size_t at) { return value_of(*graph_.flow[at].source).at(0).integer; },
            .copy = [&](size_t at, const Dims&) { copy(graph_.flow[at]); }});
    std::vector<Array> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const TensorId id : graph_.outputs)
      outputs.push_back(converted(value_of(id), graph_.tensor(id).type));
    return outputs;
  }

 private:
  Array value_of(TensorId id) { return tensors_.stored(id)->data; }
  static DType widened(DType type) { return type == DType::f32 ? DType::f64 : type; }

  void check_range(TensorId id) {
    if (graph_.tensor(id).values) read_table({&sized_, &tensors_}, id);
  }

  /// A loop of no turns leaves what it would collect unset.
  void copy(const Control& control) {
    if (tensors_.has(*control.source)) tensors_.put(*control.variable, value_of(*control.source));
  }

  Dims fix_shape(TensorId id, const Substitution& sizes) {
    sized_.tensors[id].shape = substitute(graph_.tensor(id).shape, sizes);
    return to_dims(sized_.tensors[id].shape);
  }

  void run_stage(size_t stage, const Dims& sizes) {
    const Substitution values = values_of(graph_.symbols, sizes);
    for (const TensorId id : variables_of(graph_, stage)) {
      const Dims dims = fix_shape(id, values);
      if (!tensors_.has(id) || value_of(id).dims() != dims)
        tensors_.put(id, Array(widened(graph_.tensor(id).type), dims));
    }
    for (const int place : nodes_by_stage_[stage]) run_node(place, values);
  }

  void run_node(int place, const Substitution& sizes) {
    const Node& own = graph_.nodes[place];
    const Node node = sizes.empty() ? own : substitute(own, sizes);
    tensors_.put_constants_of(graph_, node);
    const DType type = widened(graph_.tensor(node.output).type);
    const Dims dims = fix_shape(node.output, sizes);
    tensors_.put(node.output, interpreter::run({&sized_, &tensors_}, node, type, dims, threads_));
    check_range(node.output);
    if (!graph_.flow.empty()) return;  // A later turn may read the same tensors.
    for (const TensorId id : node.inputs()) {
      if (consumers_[id].back() == place && !graph_.is_output(id)) tensors_.drop(id);
    }
  }

  const Graph& graph_;
  Graph sized_;  ///< With the shape that each tensor has now.
  std::vector<std::vector<int>> consumers_;
  std::vector<std::vector<int>> nodes_by_stage_;
  int threads_;
  StoredTensors tensors_;
};

}  // namespace
}  // namespace interpreter

std::vector<Array> interpret(const Graph& graph, const std::vector<Array>& inputs, int threads) {
  return interpreter::GraphRunner(graph, threads).run(inputs);
}

Array evaluate_constant(const Graph& graph, const Node& node, DType type, const Dims& dims,
                        int threads) {
  if (interpreter::result_size(graph, node, dims) != element_count(dims)) {
    throw Error("a constant node does not fill {}", describe(type, dims));
  }
  interpreter::StoredTensors tensors;
  tensors.put_constants_of(graph, node);
  const DType own = interpreter::result_type(node);
  const DType direct = is_float(own) && is_float(type) ? type : own;
  return interpreter::converted(interpreter::run({&graph, &tensors}, node, direct, dims, threads),
                                type);
}

}  // namespace sunward
