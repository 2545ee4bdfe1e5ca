#include "sunward/core/graph/interpreter/node_kinds.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "sunward/core/graph/interpreter/shaker.h"

namespace sunward::interpreter {
namespace {

bool is_nan(Scalar value, DType type) { return is_float(type) && std::isnan(value.real); }

bool less(Scalar a, Scalar b, DType type) { return apply(Op::less, type, a, b).integer != 0; }

size_t line_dim(const Node& node) {
  const auto* scan = std::get_if<Scan>(&node.kind);
  return scan != nullptr ? scan->dim : std::get<Sort>(node.kind).dim;
}

Axes with_last(Axes axes, size_t dim) {
  const auto moved = axes.begin() + static_cast<int64_t>(dim);
  std::rotate(moved, moved + 1, axes.end());
  return axes;
}

std::vector<Scalar> sorted_positions(const std::vector<Scalar>& keys, DType type, bool descending,
                                     Shaker* shaker) {
  const auto smaller = [&](Scalar a, Scalar b) {
    return is_nan(b, type) ? !is_nan(a, type) : less(a, b, type);
  };
  std::vector<Scalar> positions(keys.size());
  for (int64_t i = 0; i < std::ssize(keys); ++i) positions[i].integer = i;
  if (shaker != nullptr) shaker->shuffle(positions);
  std::ranges::stable_sort(positions, [&](Scalar a, Scalar b) {
    if (descending) std::swap(a, b);
    return smaller(keys[a.integer], keys[b.integer]);
  });
  return positions;
}

}  // namespace

Scalar combine(Reducer reducer, DType type, Precision precision, Scalar so_far, Scalar next) {
  const Scalar result = apply(combiner_of(reducer), type, so_far, next);
  return precision == Precision::declared ? rounded(result, type) : result;
}

Reduction::Reduction(const Context& context, const Node& node)
    : sweep_(context, node.all_axes(), node.axes.size(), {node.body}, node.reduce()->domain),
      reducer_(node.reduce()->reducer),
      type_(node.body.type()),
      precision_(context.precision),
      is_shaken_(context.shaker != nullptr && is_float(type_) &&
                 (reducer_ == Reducer::sum || reducer_ == Reducer::product)) {}

Scalar Reduction::at(int64_t offset) {
  sweep_.move_to(offset);
  if (finds_position(reducer_)) return find_position();
  if (is_shaken_) return shaken();
  Scalar result = identity_of(reducer_, type_);
  for (int64_t number = 0; number < sweep_.block_count(); ++number) {
    sweep_.evaluate(number);
    result = fold(result);
  }
  return result;
}

Scalar Reduction::shaken() {
  Scalar plain = identity_of(reducer_, type_);
  std::vector<double> terms;
  for (int64_t number = 0; number < sweep_.block_count(); ++number) {
    sweep_.evaluate(number);
    plain = fold(plain);
    const std::span<const Scalar> values = sweep_.block().values();
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (sweep_.block().live().on(i)) terms.push_back(values[i].real);
    }
  }
  Shaker* shaker = sweep_.block().shaker();
  return shaker != nullptr ? Scalar{.real = shaker->reduce(reducer_, type_, terms)} : plain;
}

Scalar Reduction::fold(Scalar so_far) const {
  const std::span<const Scalar> terms = sweep_.block().values();
  const Mask& live = sweep_.block().live();
  const auto sum_as = [&]<class Real>(Real sum) {
    for (int64_t i = 0; i < std::ssize(terms); ++i) {
      if (live.on(i)) sum += static_cast<Real>(terms[i].real);
    }
    return Scalar{.real = sum};
  };
  if (reducer_ == Reducer::sum && is_float(type_)) {
    if (precision_ != Precision::declared) return sum_as(so_far.real);
    if (type_ == DType::f32) return sum_as(static_cast<float>(so_far.real));
  }
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    if (live.on(i)) so_far = combine(reducer_, type_, precision_, so_far, terms[i]);
  }
  return so_far;
}

Scalar Reduction::find_position() {
  std::optional<Scalar> best;
  int64_t position = 0;
  const auto beats = [&](Scalar next, Scalar old) {
    if (is_nan(old, type_) || is_nan(next, type_)) return !is_nan(old, type_);
    return reducer_ == Reducer::argmin ? less(next, old, type_) : less(old, next, type_);
  };
  for (int64_t number = 0; number < sweep_.block_count(); ++number) {
    const int64_t first = sweep_.evaluate(number);
    const std::span<const Scalar> terms = sweep_.block().values();
    for (int64_t i = 0; i < std::ssize(terms); ++i) {
      if (!sweep_.block().live().on(i) || (best && !beats(terms[i], *best))) continue;
      best = terms[i];
      position = first + i;
    }
  }
  return {.integer = position};
}

Lines::Lines(const Context& context, const Node& node, const Dims& output_dims)
    : node_(&node),
      precision_(context.precision),
      sweep_(context, with_last(node.axes, line_dim(node)), node.axes.size() - 1, {node.body}),
      length_(output_dims.at(line_dim(node))),
      stride_(row_major_strides(output_dims).at(line_dim(node))) {}

int64_t Lines::line_of(int64_t offset) const {
  return (offset / (length_ * stride_) * stride_) + (offset % stride_);
}

int64_t Lines::offset_of(int64_t line, int64_t position) const {
  return (((line / stride_ * length_) + position) * stride_) + (line % stride_);
}

std::vector<Scalar> Lines::evaluate(int64_t line) {
  std::vector<Scalar> values;
  sweep_.move_to(line);
  for (int64_t number = 0; number < sweep_.block_count(); ++number) {
    sweep_.evaluate(number);
    std::ranges::copy(sweep_.block().values(), std::back_inserter(values));
  }
  const DType type = node_->body.type();
  Shaker* shaker = sweep_.block().shaker();
  if (const auto* scan = std::get_if<Scan>(&node_->kind)) {
    for (size_t i = 1; i < values.size(); ++i) {
      const Scalar joined = combine(scan->reducer, type, precision_, values[i - 1], values[i]);
      values[i] = shaker != nullptr
                      ? shaker->shake_step(scan->reducer, type, values[i - 1], values[i], joined)
                      : joined;
    }
    return values;
  }
  values = sorted_positions(values, type, std::get<Sort>(node_->kind).descending, shaker);
  values.resize(length_);
  return values;
}

std::vector<int64_t> scatter_targets(const Context& context, const Node& node) {
  const auto& scatter = std::get<Scatter>(node.kind);
  const Dims dims = to_dims(context.graph->tensor(scatter.base).shape);
  std::vector<int64_t> targets(element_count(to_dims(extents_of(node.axes))));
  Sweep sweep(context, node.axes, 0, scatter.position);
  for (int64_t number = 0; number < sweep.block_count(); ++number) {
    const int64_t first = sweep.evaluate(number);
    for (size_t d = 0; d < dims.size(); ++d) {
      int64_t point = first;
      for (const Scalar position : sweep.block().values(d)) {
        int64_t& target = targets[point++];
        target = (target * dims[d]) +
                 checked_position(*context.graph, scatter.base, d, dims[d], position.integer);
      }
    }
  }
  return targets;
}

Scalar scattered(const Node& node, Precision precision, Scalar old, Scalar update) {
  const auto& reducer = std::get<Scatter>(node.kind).combine;
  return reducer ? combine(*reducer, node.body.type(), precision, old, update) : update;
}

}  // namespace sunward::interpreter
