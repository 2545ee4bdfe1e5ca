#include <gtest/gtest.h>

#include <numeric>

#include "core/graph/brute_force.h"
#include "core/graph/random_graph.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

using namespace brute_force;

/// The meaning of a graph of finite values, one element and one operation at a time.
class PlainInterpreter {
 public:
  PlainInterpreter(const Graph& graph, const Array& input) : graph_(&graph) {
    for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
      const auto data = id == graph.inputs[0] ? input : graph.tensor(id).data;
      for (int64_t i = 0; data && i < data->size(); ++i) tensors_[id].push_back(data->at(i));
    }
    for (const Node& node : graph.nodes) {
      std::visit([&](const auto& kind) { run(node, kind, tensors_[node.output]); }, node.kind);
    }
  }

  using Values = std::vector<Scalar>;
  const Values& operator[](TensorId id) const { return tensors_.at(id); }

 private:
  int64_t offset(TensorId id, const Dims& at) const {
    const Dims strides = row_major_strides(to_dims(graph_->tensor(id).shape));
    return std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0});
  }

  Scalar value(const Expr& expr, const Point& point) const {
    Values in;
    for (const Expr& operand : expr->operands) in.push_back(value(operand, point));
    switch (expr->kind) {
      case ExprNode::Kind::constant: return expr->value;
      case ExprNode::Kind::index: return {.integer = value_at(expr->indices[0], point)};
      case ExprNode::Kind::test: return {.integer = holds_at(expr->guard, point) ? 1 : 0};
      case ExprNode::Kind::cast: return convert(in[0], expr->operands[0].type(), expr.type());
      case ExprNode::Kind::select: return in[0].integer != 0 ? in[1] : in[2];
      case ExprNode::Kind::apply:
        return apply(expr->op, expr->operands[0].type(), in[0], in.back());
      case ExprNode::Kind::load: break;
    }
    if (!holds_at(expr->guard, point)) return {};
    Dims at;
    for (const Index& index : expr->indices) at.push_back(value_at(index, point));
    for (size_t i = 0; i < in.size(); ++i) at[expr->indirect_dims[i]] = in[i].integer;
    return tensors_.at(expr->source).at(offset(expr->source, at));
  }

  void run(const Node& node, const Map& /*map*/, Values& out) const {
    for_each_point(node.axes, [&](const Point& point) { out.push_back(value(node.body, point)); });
  }

  void run(const Node& node, const Reduce& reduce, Values& out) const {
    for_each_point(node.axes, [&](const Point& outer) {
      Scalar result = identity_of(reduce.reducer, DType::f32);
      Scalar position = {.integer = 0};
      const auto add_term = [&](const Point& point) {
        if (!holds_at(reduce.domain, point)) return;
        const double old = result.real;
        result = apply(combiner_of(reduce.reducer), DType::f32, result, value(node.body, point));
        if (result.real != old && !reduce.axes.empty()) {
          position.integer = point.at(reduce.axes[0].name);
        }
      };
      for_each_point(reduce.axes, add_term, outer);
      out.push_back(finds_position(reduce.reducer) ? position : result);
    });
  }

  Values line(const Node& node, size_t dim, const Point& through) const {
    Values values;
    const auto add = [&](const Point& point) { values.push_back(value(node.body, point)); };
    for_each_point({node.axes[dim]}, add, through);
    return values;
  }

  void run(const Node& node, const Scan& scan, Values& out) const {
    for_each_point(node.axes, [&](const Point& point) {
      const Values terms = line(node, scan.dim, point);
      Scalar result = terms[0];
      for (int64_t i = 1; i <= point.at(node.axes[scan.dim].name); ++i) {
        result = apply(combiner_of(scan.reducer), DType::f32, result, terms[i]);
      }
      out.push_back(result);
    });
  }

  void run(const Node& node, const Sort& sort, Values& out) const {
    for_each_point(make_axes("i", graph_->tensor(node.output).shape), [&](const Point& point) {
      std::vector<std::pair<double, int64_t>> keys;
      for (const Scalar key : line(node, sort.dim, point)) {
        keys.emplace_back(sort.descending ? -key.real : key.real, std::ssize(keys));
      }
      std::ranges::sort(keys);
      out.push_back({.integer = keys[point.at(node.axes[sort.dim].name)].second});
    });
  }

  void run(const Node& node, const Scatter& scatter, Values& out) const {
    out = tensors_.at(scatter.base);
    for_each_point(node.axes, [&](const Point& point) {
      Dims at;
      for (const Expr& position : scatter.position) at.push_back(value(position, point).integer);
      Scalar& element = out.at(offset(scatter.base, at));
      const Scalar update = value(node.body, point);
      element = scatter.combine ? apply(Op::add, node.body.type(), element, update) : update;
    });
  }

  const Graph* graph_;
  std::map<TensorId, Values> tensors_;
};

double real(Scalar value, DType type) {
  return is_float(type) ? value.real : static_cast<double>(value.integer);
}

TEST(InterpreterProperty, WholeTensorsAndElementsAgreeWithTheDefinition) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    RandomGraphs random(seed);
    const Graph graph = random.graph(5);
    validate(graph);
    const Array x = random.reals(to_dims(graph.tensor(graph.inputs[0]).shape));
    const PlainInterpreter plain(graph, x);
    const std::vector<Array> outputs = interpret(graph, {x});
    for (size_t o = 0; o < outputs.size(); ++o) {
      const TensorId id = graph.outputs[o];
      const DType type = graph.tensor(id).type;
      ASSERT_EQ(outputs[o].size(), std::ssize(plain[id]));
      for (int64_t i = 0; i < outputs[o].size(); ++i) {
        ASSERT_EQ(outputs[o].real_at(i), real(convert(plain[id][i], type, type), type)) << i;
      }
      std::vector<int64_t> offsets(20);
      for (int64_t& offset : offsets) offset = random.between(0, outputs[o].size() - 1);
      const std::vector<Scalar> elements = interpret_elements(
          graph, id, offsets, {{graph.inputs[0], {x, row_major_strides(x.dims())}}});
      for (size_t i = 0; i < offsets.size(); ++i) {
        ASSERT_EQ(real(elements[i], type), real(plain[id][offsets[i]], type)) << offsets[i];
      }
    }
  }
}

TEST(InterpreterProperty, IndicesAreRightInEveryBlockAndThread) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    RandomGraphs random(seed);
    const Dims dims = seed == 0 ? Dims{5, 40, 701}
                                : Dims{random.between(1, 4), random.between(1, 50),
                                       random.between(1, seed % 4 == 0 ? 600 : 40)};
    const Axes axes = make_axes("i", to_shape(dims));
    const Index index = random.index(indices_of(axes), 3);
    const Array values =
        evaluate_constant({}, {.axes = axes, .body = index_value(index)}, DType::i64, dims, 2);
    int64_t offset = 0;
    int64_t wrong = 0;
    for_each_point(axes, [&](const Point& point) {
      wrong += values.at(offset++).integer != value_at(index, point) ? 1 : 0;
    });
    EXPECT_EQ(wrong, 0) << index.text();
  }
}

}  // namespace
}  // namespace sunward
