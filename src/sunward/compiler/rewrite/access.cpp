#include "sunward/compiler/rewrite/access.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/core/graph/flow.h"

namespace sunward {
namespace {

/// With fewer columns or, for a panel that has to be copied first, fewer rows than this, a plain
/// vector reduction wastes less than a register tile does.
constexpr int64_t kFewestToTile = 4;

std::optional<Expr> sole_load(const Node& reader, TensorId tensor) {
  std::vector<Expr> reads = loads_in(reader.body);
  std::erase_if(reads, [&](const Expr& read) { return read->source != tensor; });
  if (reads.size() != 1 || !is_plain_load(reads[0])) return {};
  return reads[0];
}

std::optional<AxisSplit> split_for(const Atom& atom, const Axis& axis) {
  const auto stride = atom.left.stride_of(axis.name);
  if (!stride || *stride <= 0) return std::nullopt;
  const Size factor =
      atom.right.is_constant() ? atom.right / std::gcd(atom.right.value(), *stride) : atom.right;
  if (factor == 1 || factor == axis.extent || axis.extent % factor != 0) return std::nullopt;
  const AxisSplit split{axis, {axis.name + "o", axis.extent / factor}, {axis.name + "i", factor}};
  const Index rest = (atom.left % atom.right).substitute(split.substitution());
  return rest.is_polynomial() ? std::optional(split) : std::nullopt;
}

/// The points of `axes` along which `used` varies and `other` does not.
struct Exclusive {
  int64_t points = 1;
  size_t last_dim = 0;
};

Exclusive exclusive_axes(const Axes& axes, const Expr& used, const Expr& other) {
  Exclusive found;
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    if (!uses(used, axes[dim].name)) continue;
    int64_t points = largest(axes[dim].extent);
    if (uses(other, axes[dim].name)) {
      const auto split = find_split({axes[dim]}, indices_in(other));
      if (!split || uses(substitute(other, split->substitution()), split->inner.name)) continue;
      points = largest(split->inner.extent);
    }
    found = {found.points * points, dim};
  }
  return found;
}

/// As in a last convolution to three colours, whose sums would each need their own border tests.
bool has_deep_window(const Node& node) {
  const Axes& over = node.reduce()->axes;
  return over.size() > 2 && largest(over[0].extent) >= 2 * kFewestToTile && slides(node);
}

}  // namespace

int64_t point_count(const Axes& axes) { return largest(product(extents_of(axes))); }
int64_t element_count(const Tensor& tensor) { return largest(product(tensor.shape)); }

bool depends_on_sizes(const Indices& indices) {
  return std::ranges::any_of(indices, &Index::depends_on_sizes);
}

bool depends_on_sizes(const Expr& expr) { return depends_on_sizes(indices_in(expr)); }

bool is_constant(const Graph& graph, const Expr& expr) {
  const auto has_data = [&](const Expr& read) {
    return graph.tensor(read->source).data.has_value();
  };
  return std::ranges::all_of(loads_in(expr), has_data) && !depends_on_sizes(expr);
}

bool is_plain_load(const Expr& expr) {
  return expr->is_load() && expr->guard.always() && expr->operands.empty();
}

bool is_result(const Graph& graph, TensorId id) {
  return graph.is_output(id) || graph.tensor(id).values || is_read_by_flow(graph, id) ||
         std::ranges::count(graph.requirements, id, &Requirement::tensor) > 0;
}

Axes used_by(Axes axes, const Expr& expr, const Predicate& domain) {
  std::erase_if(
      axes, [&](const Axis& axis) { return !uses(expr, axis.name) && !domain.uses(axis.name); });
  return axes;
}

Expr where_not(const Predicate& live, const Expr& expr) {
  return transform(expr, [&](const Expr& part) {
    const bool is_off = !part->guard.always() && (part->guard & live) == part->guard;
    return is_off ? constant(part.type(), 0.0) : part;
  });
}

Expr widened(const Expr& value) {
  return is_short_float(value.type()) ? cast(value, DType::f32) : value;
}

Expr unwidened(const Expr& value) {
  const bool widens = value->kind == ExprNode::Kind::cast && value.type() == DType::f32 &&
                      is_short_float(value->operands[0].type());
  return widens ? value->operands[0] : value;
}

Predicate inside_tensor(const Graph& graph, const Expr& read) {
  Predicate inside;
  const Shape& shape = graph.tensor(read->source).shape;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    inside = inside & Predicate::inside(read->indices.at(dim), shape[dim]);
  }
  return inside;
}

bool is_ragged(const Node& node) {
  return node.reduce() != nullptr && node.reduce()->domain.reads_tables();
}

bool is_view(const Node& node) {
  return node.is_map() && (is_plain_load(node.body) || node.body->kind == ExprNode::Kind::constant);
}

std::optional<Indices> invert_access(const Graph& graph, const Node& reader, TensorId tensor,
                                     const Indices& position) {
  const Shape& shape = graph.tensor(tensor).shape;
  const auto read = reader.is_map() ? sole_load(reader, tensor) : std::nullopt;
  if (!read || product(extents_of(reader.axes)) != product(shape)) return std::nullopt;
  if ((*read)->indices == indices_of(reader.axes)) return position;

  // One to one exactly when the offset counts through the axes, taken in some order.
  const Index offset = flatten((*read)->indices, shape);
  if (!offset.is_polynomial() || offset.constant_term() != 0) return std::nullopt;
  const auto stride = [&](size_t dim) { return offset.step_of(reader.axes[dim].name).value_or(0); };
  std::vector<size_t> dims(reader.axes.size());
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, {}, [&](size_t dim) { return largest(stride(dim)); });
  const Index wanted = flatten(position, shape);
  Indices inverse(dims.size());
  Size expected = 1;
  for (const size_t dim : dims) {
    const Size& extent = reader.axes[dim].extent;
    if (largest(extent) <= 1) continue;
    if (stride(dim) != expected) return std::nullopt;
    inverse[dim] = wanted / expected % extent;
    expected = expected * extent;
  }
  return inverse;
}

bool reads_one_to_one(const Graph& graph, const Node& reader, TensorId tensor) {
  return invert_access(graph, reader, tensor, Indices(graph.tensor(tensor).shape.size()))
      .has_value();
}

std::optional<Expr> main_load(const Graph& graph, const Node& node) {
  std::optional<Expr> best;
  std::pair<int64_t, bool> best_rank;
  for (const Expr& read : loads_in(node.body)) {
    const Tensor& source = graph.tensor(read->source);
    if (source.data || !read->operands.empty()) continue;
    Axes moving = node.all_axes();
    std::erase_if(moving, [&](const Axis& axis) { return !uses(read, axis.name); });
    // On a tie, a computed tensor wins over an input, whose layout nobody chose.
    const std::pair rank(point_count(moving), std::ranges::count(graph.inputs, read->source) == 0);
    if (!best || rank > best_rank) std::tie(best, best_rank) = std::pair(read, rank);
  }
  return best;
}

double mean_stride(const Index& index, const Axis& axis) {
  if (const auto stride = index.stride_of(axis.name)) return std::abs(static_cast<double>(*stride));
  Substitution origin;
  index.for_each_atom([&](const Atom& atom) {
    if (atom.kind == Atom::Kind::lookup) origin.insert(filling_table(atom.table.name, 0));
    if (atom.is_variable())
      origin[atom.text] = atom.kind == Atom::Kind::symbol ? atom.range.max : 0;
  });
  const int64_t first = index.substitute(origin).value();
  const int64_t steps = largest(axis.extent) - 1;
  origin[axis.name] = steps;
  return std::abs(static_cast<double>(index.substitute(origin).value() - first)) /
         static_cast<double>(steps);
}

Substitution AxisSplit::substitution() const {
  return {{whole.name, (outer.index() * inner.extent) + inner.index()}};
}

void AxisSplit::apply(Axes& axes) const {
  const auto place = std::ranges::find(axes, whole);
  if (place != axes.end()) axes.insert(axes.erase(place), {outer, inner});
}

std::optional<AxisSplit> find_split(const Axes& axes, const Indices& indices) {
  std::optional<AxisSplit> found;
  for (const Index& index : indices) {
    index.for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::quotient && atom.kind != Atom::Kind::remainder) return;
      for (const Axis& axis : axes) {
        if (!found) found = split_for(atom, axis);
      }
    });
  }
  return found;
}

std::optional<Contraction> find_contraction(const Graph& graph, const Node& node) {
  const Reduce* reduce = node.reduce();
  if (reduce == nullptr || reduce->reducer != Reducer::sum || !node.body->is(Op::mul) ||
      node.body.type() == DType::boolean || is_ragged(node)) {
    return std::nullopt;
  }
  Expr broadcast = node.body->operands[0];
  Expr panel = node.body->operands[1];
  Exclusive rows = exclusive_axes(node.axes, broadcast, panel);
  Exclusive columns = exclusive_axes(node.axes, panel, broadcast);
  const bool packed = is_constant(graph, panel) || is_constant(graph, broadcast);
  const bool swap =
      packed ? !is_constant(graph, panel)
             : rows.last_dim > columns.last_dim && !slides(node) && !convolution_weights(node);
  if (swap) {
    std::swap(broadcast, panel);
    std::swap(rows, columns);
  }
  const auto in_domain = [&](const Axis& axis) {
    return reduce->domain.uses(axis.name) && uses(panel, axis.name);
  };
  const bool has_columns =
      columns.points >= kFewestToTile || (columns.points > 1 && packed && has_deep_window(node));
  if (!has_columns || (!packed && rows.points < kFewestToTile) ||
      std::ranges::any_of(node.axes, in_domain)) {
    return std::nullopt;
  }
  return Contraction{broadcast, panel, columns.last_dim};
}

bool slides(const Node& node) {
  const Reduce* reduce = node.reduce();
  if (reduce == nullptr) return false;
  // Steps of a view, such as `32 * head + d`, never overlap or leave the tensor; windows do.
  const auto overlaps = [&](const Index& index) {
    return std::ranges::any_of(node.axes, [&](const Axis& parallel) {
      return std::ranges::any_of(reduce->axes, [&](const Axis& reduced) {
        const int64_t step = index.stride_of(parallel.name).value_or(0);
        const int64_t tap = std::abs(index.stride_of(reduced.name).value_or(0));
        const int64_t extent = largest(reduced.extent);
        return step > 0 && tap > 0 && (step < tap * extent || extent < kFewestToTile) &&
               tap < step * largest(parallel.extent);
      });
    });
  };
  return std::ranges::any_of(indices_in(node.body), overlaps);
}

}  // namespace sunward
