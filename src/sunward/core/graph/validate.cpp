#include "sunward/core/graph/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/core/graph/find_point.h"
#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/passes.h"
#include "sunward/core/graph/tables.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr size_t kMaxNodes = size_t{1} << 20;

std::string shape_text(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const Size& size : shape) sizes.push_back(size.text());
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

std::string label_of(const Graph& graph, TensorId id) {
  const bool named = id >= 0 && id < std::ssize(graph.tensors) && !graph.tensor(id).name.empty();
  return named ? quote(graph.tensor(id).name) : fmt::format("tensor {}", id);
}

std::string label_of(const Graph& graph, const Node& node) {
  const LayerId layer = node.layers.empty() ? -1 : node.layers.front();
  if (layer < 0 || layer >= std::ssize(graph.layers)) return label_of(graph, node.output);
  return fmt::format("{} of layer {}", label_of(graph, node.output),
                     quote(graph.layers[layer].name));
}

void expect_type(std::string_view what, DType found, DType expected) {
  if (found == expected) return;
  throw InputError("{} is {}, but must be {}; add a cast", what, name_of(found), name_of(expected));
}

void expect_shape(const Shape& found, const Shape& expected) {
  if (found == expected) return;
  throw InputError("the result has the shape {}, but must have {}", shape_text(found),
                   shape_text(expected));
}

void expect_dim(size_t dim, const Node& node) {
  if (dim >= node.axes.size()) throw InputError("there is no dimension {} to work along", dim);
}

void expect_plain(Reducer reducer) {
  if (finds_position(reducer)) throw InputError("only a reduction can use {}", name_of(reducer));
}

/// Whether `index` is provably no less than a condition, or than a multiple of one.
bool follows(const Index& index, const Indices& conditions) {
  if (index.never_negative()) return true;
  return std::ranges::any_of(conditions, [&](const Index& condition) {
    if ((index - condition).never_negative()) return true;
    if (condition.is_constant()) return false;
    const int64_t unit = condition.terms().front().coefficient;
    return std::ranges::any_of(index.terms(), [&](const Index::Term& term) {
      const int64_t times =
          unit == -1 ? -std::max(term.coefficient, -kMaxElements) : term.coefficient / unit;
      return times > 1 && times < kMaxElements && (index - condition * times).never_negative();
    });
  });
}

std::string point_text(const std::map<std::string, int64_t>& point) {
  std::vector<std::string> parts;
  parts.reserve(point.size());
  for (const auto& [axis, value] : point) parts.push_back(fmt::format("{} = {}", axis, value));
  return parts.empty() ? "" : fmt::format(" at {}", fmt::join(parts, ", "));
}

void check_table(const Tensor& tensor, int64_t fewest_elements) {
  if (tensor.type != DType::i32 && tensor.type != DType::i64)
    throw InputError("only i32 and i64 can have a range, not {}", name_of(tensor.type));
  if (fewest_elements == 0) throw InputError("a tensor with a range cannot be empty");
  const auto [least, most] = tensor.values->range;
  const int64_t limit = tensor.type == DType::i32 ? INT32_MAX : kMaxElements;
  if (least > most || least < -limit || most > limit || std::abs(tensor.values->total) > limit)
    throw InputError("a range must be low..high with low <= high, from -{0} to {0}", limit);
}

/// Marks the tensors that exist before any node runs.
std::vector<bool> check_sources(const Graph& graph) {
  std::vector<bool> defined(graph.tensors.size());
  for (size_t id = 0; id < defined.size(); ++id) defined[id] = graph.tensors[id].data.has_value();
  for (const TensorId id : graph.inputs) {
    if (id < 0 || id >= std::ssize(defined) || defined[id]) {
      throw InputError("the input {} is missing, repeated or a constant", label_of(graph, id));
    }
    defined[id] = true;
  }
  for (const TensorId id : variables_of(graph)) defined.at(id) = true;
  return defined;
}

void check_order(const Graph& graph, const Node& node, std::vector<bool>& defined) {
  for (const TensorId id : node.inputs()) {
    if (!defined[id]) throw InputError("it reads {} before that is defined", label_of(graph, id));
  }
  if (defined[node.output]) throw InputError("it is defined twice");
  defined[node.output] = true;
}

void check_outputs(const Graph& graph) {
  std::set<TensorId> computed;
  for (const Node& node : graph.nodes) computed.insert(node.output);
  for (const TensorId id : graph.outputs) {
    if (computed.erase(id) == 0) {
      throw InputError("the output {} is repeated or not computed; give it a node of its own",
                       label_of(graph, id));
    }
  }
}

}  // namespace

const Tensor& Validator::tensor(TensorId id) const {
  if (id < 0 || id >= std::ssize(graph_->tensors)) throw InputError("there is no tensor {}", id);
  return graph_->tensor(id);
}

// Proofs use the ranges that variables carry, so those must be the declared ones.
void Validator::check_variables(const Index& index, const Axes& axes) const {
  index.for_each_atom([&](const Atom& atom) {
    if (!atom.is_variable()) return;
    const auto is_axis = [&](const Axis& a) {
      return a.name == atom.text && a.extent == atom.left;
    };
    const auto is_symbol = [&](const SizeSymbol& symbol) {
      return symbol.variable == atom.text && symbol.range.min >= atom.range.min &&
             symbol.range.max <= atom.range.max;
    };
    if (atom.kind == Atom::Kind::axis ? std::ranges::none_of(axes, is_axis)
                                      : std::ranges::none_of(graph_->symbols, is_symbol)) {
      throw InputError("the variable {} is not in scope with the range that it is used with",
                       quote(atom.text));
    }
  });
}

void Validator::check_size(const Size& size) const {
  if (size.reads_tables())
    throw InputError("a size cannot read a table; measure a count, and use that");
  check_variables(size, {});
  if (size.range().max < 0) throw InputError("the size {} is negative", size.text());
}

void Validator::check_tensor(const Tensor& tensor) const {
  Dims least;
  for (const Size& size : tensor.shape) {
    check_size(size);
    least.push_back(std::max<int64_t>(size.range().min, 0));
  }
  const int64_t fewest = element_count(least);
  if (tensor.values) check_table(tensor, fewest);
  if (tensor.data &&
      (tensor.data->type() != tensor.type || to_shape(tensor.data->dims()) != tensor.shape)) {
    throw InputError("its data is {}, but it is declared {}{}",
                     describe(tensor.data->type(), tensor.data->dims()), name_of(tensor.type),
                     shape_text(tensor.shape));
  }
}

void Validator::check_kind(const Node& node) const {
  const Tensor& output = tensor(node.output);
  Shape shape = extents_of(node.axes);
  DType type = node.body.type();
  if (const Reduce* reduce = node.reduce(); reduce != nullptr && finds_position(reduce->reducer)) {
    if (reduce->axes.size() != 1) throw InputError("{} takes one axis", name_of(reduce->reducer));
    type = DType::i64;
  } else if (const auto* scan = std::get_if<Scan>(&node.kind)) {
    expect_dim(scan->dim, node);
    expect_plain(scan->reducer);
  } else if (const auto* sort = std::get_if<Sort>(&node.kind)) {
    expect_dim(sort->dim, node);
    type = DType::i64;
    if (output.shape.size() == shape.size() &&
        (shape[sort->dim] - output.shape[sort->dim]).range().max >= 0) {
      shape[sort->dim] = output.shape[sort->dim];
    }
  } else if (const auto* scatter = std::get_if<Scatter>(&node.kind)) {
    shape = tensor(scatter->base).shape;
    expect_type("the scattered value", type, tensor(scatter->base).type);
    if (scatter->combine) expect_plain(*scatter->combine);
    if (scatter->position.size() != shape.size()) {
      throw InputError("a scatter into {} dimensions has {} positions", shape.size(),
                       scatter->position.size());
    }
    for (const Expr& position : scatter->position) {
      expect_type("a position", position.type(), DType::i64);
    }
  }
  expect_type("the result", type, output.type);
  expect_shape(output.shape, shape);
}

void Validator::check_load(const ExprNode& load, const Axes& axes, const Predicate& domain) {
  const Tensor& source = tensor(load.source);
  const auto label = [&] { return label_of(*graph_, load.source); };
  if (load.type != source.type) expect_type("a load of " + label(), load.type, source.type);
  if (load.indices.size() != source.shape.size()) {
    throw InputError("{} has {} dimensions, but is read with {} indices", label(),
                     source.shape.size(), load.indices.size());
  }
  for (size_t dim = 0; dim < load.indices.size(); ++dim) {
    const Range range = load.indices[dim].range();
    if (std::ranges::count(load.indirect_dims, dim) > 0 ||
        (range.min >= 0 && range.max < source.shape[dim].range().min))
      continue;
    check_inside(load.indices[dim], source.shape[dim],
                 fmt::format("dimension {} of {}", dim, label()), axes, load.guard & domain);
  }
}

void Validator::check_inside(const Index& index, const Size& extent, const std::string& what,
                             const Axes& axes, const Predicate& where) {
  for (const Index& margin : {index, extent - 1 - index}) {
    if (follows(margin, where.non_negatives())) continue;
    Indices violation = where.non_negatives();
    violation.push_back(-margin - 1);
    const PointSearch search = find_point(axes, violation, effort_);
    if (search.outcome == PointSearch::Outcome::none) continue;
    // `specialize` looks again, but no check at one size can stand for all data.
    if (search.outcome == PointSearch::Outcome::depends_on_sizes && !index.reads_tables()) continue;
    const bool found = search.outcome == PointSearch::Outcome::found && !index.reads_tables();
    throw InputError(
        "the index {} {} outside {}, of size {}{}; correct it, or guard the load with 0 <= {} < {}",
        index.text(), found ? "is" : "may be", what, extent.text(),
        found ? point_text(search.point) : "", index.text(), extent.text());
  }
}

void Validator::check_index(const Index& index, const Axes& axes, const Predicate& where) {
  check_variables(index, axes);
  if (!index.reads_tables()) return;
  index.for_each_atom([&](const Atom& atom) {
    if (atom.kind != Atom::Kind::lookup) return;
    const Tensor& table = tensor(tensor_of(atom.table));
    const std::string label = label_of(*graph_, tensor_of(atom.table));
    if (!table.values || table.values->range != atom.range || product(table.shape) != atom.right)
      throw InputError("{} is used as an index, with a range that it does not declare", label);
    check_inside(atom.left, atom.right, "the table " + label, axes, where);
  });
}

void Validator::check_node(const Node& node) {
  const Axes axes = node.all_axes();
  std::set<std::string> names;
  for (const SizeSymbol& symbol : graph_->symbols) names.insert(symbol.variable);
  for (const Axis& axis : axes) {
    if (!names.insert(axis.name).second) {
      throw InputError("two variables are named {}; rename one", quote(axis.name));
    }
  }
  check_tensor({.shape = extents_of(node.axes)});
  if (node.reduce() != nullptr) check_tensor({.shape = extents_of(node.reduce()->axes)});
  for (const LayerId layer : node.layers) {
    if (layer < 0 || layer >= std::ssize(graph_->layers)) {
      throw InputError("there is no layer {}", layer);
    }
  }
  check_kind(node);

  const Predicate domain = node.reduce() != nullptr ? node.reduce()->domain : Predicate();
  for (const Index& index : domain.non_negatives()) check_index(index, axes, domain);
  for (const Expr& expression : node.expressions()) {
    for (const Expr& part : post_order(expression)) {
      for (const Index& index : part->indices) check_index(index, axes, domain & part->guard);
      for (const Index& index : part->guard.non_negatives())
        check_index(index, axes, domain & part->guard);
      if (part->is_load()) check_load(*part, axes, domain);
    }
  }
}

void check_states(const Graph& graph) {
  for (const auto& [input, output] : graph.states) {
    const Tensor& before = graph.tensor(input);
    const Tensor& after = graph.tensor(output);
    if (std::ranges::count(graph.inputs, input) == 1 && graph.is_output(output) &&
        std::ranges::count(graph.states, input, &State::input) == 1 && before.type == after.type &&
        before.shape == after.shape) {
      continue;
    }
    throw InputError(
        "{} cannot update {}, which must be an input of the same type and shape that nothing else "
        "updates",
        label_of(graph, output), label_of(graph, input));
  }
}

void validate(const Graph& graph) {
  if (graph.nodes.size() > kMaxNodes) {
    throw InputError("the graph has {} nodes; the limit is {}", graph.nodes.size(), kMaxNodes);
  }
  Validator validator(graph);
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    try {
      validator.check_tensor(graph.tensor(id));
    } catch (const InputError& error) {
      throw InputError("{}: {}", label_of(graph, id), error.what());
    }
  }
  std::vector<bool> defined = check_sources(graph);
  for (const Node& node : graph.nodes) {
    try {
      validator.check_node(node);
      check_order(graph, node, defined);
    } catch (const InputError& error) {
      throw InputError("{}: {}", label_of(graph, node), error.what());
    }
  }
  check_outputs(graph);
  check_states(graph);
  check_flow(graph);
}

}  // namespace sunward
