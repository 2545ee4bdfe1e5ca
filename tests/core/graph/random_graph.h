#pragma once

#include <random>
#include <utility>
#include <vector>

#include "sunward/core/graph/builder.h"

namespace sunward {

/// Seeded indices, conditions and small valid graphs with every kind of node.
class RandomGraphs {
 public:
  explicit RandomGraphs(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t n) { return between(1, n) == 1; }

  Shape shape(int64_t least_rank, int64_t most_rank, int64_t largest) {
    Shape shape(between(least_rank, most_rank));
    for (Size& size : shape) size = between(1, largest);
    return shape;
  }

  Index index(const Indices& axes, int depth = 2) {
    Index sum = between(-2, 3);
    for (const Index& axis : axes) {
      if (one_in(2)) sum = sum + axis * between(-2, 3);
    }
    if (depth == 0 || one_in(2)) return sum;
    const Index inner = index(axes, depth - 1);
    switch (between(0, 3)) {
      case 0: return sum + inner / between(2, 5);
      case 1: return sum + inner % between(2, 5);
      case 2: return min(sum, inner);
      default: return axes.empty() ? sum : axes[0] * inner;
    }
  }

  Predicate predicate(const Indices& axes) {
    Predicate all;
    for (int64_t i = between(0, 2); i > 0; --i) all = all & Predicate::at_least(index(axes), 0);
    return all;
  }

  Array reals(const Dims& dims) {
    const Array array(DType::f32, dims);
    for (int64_t i = 0; i < array.size(); ++i) {
      array.set(i, {.real = static_cast<double>(between(-40, 40)) / 10});
    }
    return array;
  }

  /// Its one input and its constant are f32.
  Graph graph(int nodes) {
    b_ = Builder();
    tensors_ = {b_.input("x", DType::f32, shape(1, 3, 6)),
                b_.constant(reals(to_dims(shape(0, 2, 6))), "w")};
    for (int i = 0; i < nodes; ++i) {
      if (i == 0 || one_in(2)) b_.begin_layer("layer " + std::to_string(i), "Random");
      tensors_.push_back(node());
      if (i == nodes - 1 || one_in(3)) b_.output(tensors_.back(), "y" + std::to_string(i));
    }
    return std::move(b_).finish();
  }

 private:
  TensorId any_tensor() { return tensors_[between(0, std::ssize(tensors_) - 1)]; }

  Expr position(const Indices& axes, const Size& extent) {
    const Expr data = apply(Op::abs, cast(read(axes, /*may_gather=*/false), DType::i64));
    return apply(Op::rem, data, index_value(extent));
  }

  Expr read(const Indices& axes, bool may_gather = true) {
    const TensorId id = any_tensor();
    const Shape shape = b_.shape(id);
    Indices at;
    Predicate guard;
    for (const Size& extent : shape) {
      at.push_back(one_in(3) ? index(axes) : index(axes) % extent);
      guard = guard & Predicate::inside(at.back(), extent);
    }
    if (!may_gather || shape.empty() || !one_in(5)) {
      return cast(b_.graph().at(id, at, guard), DType::f32);
    }
    return cast(indirect_load(id, b_.type(id), at, {0}, {position(axes, shape[0])}, guard),
                DType::f32);
  }

  Expr value(const Indices& axes, int depth = 2) {
    if (depth == 0) return read(axes);
    const Expr a = value(axes, depth - 1);
    const Expr b = one_in(4) ? constant(DType::f32, 0.1 * static_cast<double>(between(-9, 9)))
                             : value(axes, depth - 1);
    switch (between(0, 7)) {
      case 0: return a + b;
      case 1: return a * b;
      case 2: return -a - apply(Op::tanh, b);
      case 3: return apply(Op::max, a, b);
      case 4: return select(apply(Op::less, a, b), a, -b);
      case 5: return guarded(predicate(axes), a, b);
      case 6: return a + cast(index_value(index(axes)), DType::f32);
      default: return a;
    }
  }

  TensorId node() {
    const int64_t kind = between(0, 7);
    Shape extents = shape(kind < 5 ? 0 : 1, 3, 5);
    if (kind == 0 && !extents.empty()) extents[0] = between(20, 60);  // Several blocks.
    if (kind < 3) return b_.map(extents, [&](const Indices& at) { return value(at); });
    if (kind < 5) return reduction(extents);

    const Axes axes = make_axes("i", extents);
    const Expr body = value(indices_of(axes), 1);
    const auto dim = static_cast<size_t>(between(0, std::ssize(extents) - 1));
    if (kind == 5) {
      const Scan scan{one_in(2) ? Reducer::sum : Reducer::max, dim};
      return b_.add({.axes = axes, .body = body, .kind = scan}, DType::f32, extents);
    }
    if (kind == 6) {
      extents[dim] = between(1, extents[dim].value());
      return b_.add({.axes = axes, .body = body, .kind = Sort{dim, one_in(2)}}, DType::i64,
                    extents);
    }
    Scatter scatter{.base = any_tensor()};
    if (one_in(2)) scatter.combine = Reducer::sum;
    const Shape target = b_.shape(scatter.base);
    for (const Size& extent : target)
      scatter.position.push_back(position(indices_of(axes), extent));
    const DType type = b_.type(scatter.base);
    return b_.add({.axes = axes, .body = cast(body, type), .kind = scatter}, type, target);
  }

  TensorId reduction(const Shape& extents) {
    const auto reducer = one_in(2) ? Reducer::sum : static_cast<Reducer>(between(2, 5));
    const Shape over = finds_position(reducer) ? shape(1, 1, 6) : shape(0, 2, 4);
    return b_.reduce(reducer, extents, over, [&](Indices axes, const Indices& reduced) {
      axes.insert(axes.end(), reduced.begin(), reduced.end());
      // An empty minimum or maximum would spread infinities.
      const bool may_be_empty = reducer == Reducer::sum || finds_position(reducer);
      return Builder::Term{value(axes, 1), may_be_empty ? predicate(axes) : Predicate()};
    });
  }

  std::mt19937_64 engine_;
  Builder b_;
  std::vector<TensorId> tensors_;
};

}  // namespace sunward
