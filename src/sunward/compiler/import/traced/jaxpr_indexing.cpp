// JAX never fails on a position out of range: it clamps, fills or drops.

#include <cmath>
#include <limits>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

Expr clamped_start(const Expr& start, const Size& extent, const Size& window) {
  const Expr raised = apply(Op::max, cast(start, DType::i64), index_value(0));
  return apply(Op::min, raised, index_value(extent - window));
}

/// The operands from number `first` on are where a window starts.
std::vector<Expr> window_position(const Call& call, int first, const Shape& window,
                                  const Indices& at) {
  std::vector<Expr> position;
  for (size_t dim = 0; dim < at.size(); ++dim) {
    const Size extent = call.shape_of(0)[dim];
    const Expr given = call.scalar(first + static_cast<int>(dim), DType::i64);
    const Expr start =
        extent == window[dim] ? index_value(0) : clamped_start(given, extent, window[dim]);
    position.push_back(start->kind == ExprNode::Kind::constant
                           ? index_value(at[dim] + start->value.integer)
                           : start + index_value(at[dim]));
  }
  return position;
}

TensorId dynamic_slice(Call& call) {
  Builder& b = call.builder();
  return b.map(call.shape(), [&](const Indices& at) {
    return ops::element_at(b, call.tensor(0), window_position(call, 1, call.shape(), at));
  });
}

TensorId dynamic_update_slice(Call& call) {
  return ops::scatter(
      call.builder(), call.tensor(0), call.tensor(1), std::nullopt,
      [&](const Indices& at) { return window_position(call, 2, call.shape_of(1), at); });
}

/// XLA's gather and scatter pair each element of their windows with one of the operand.
class WindowIndexing {
 public:
  /// The names of the dimension numbers, as a gather or a scatter has them.
  struct Names {
    std::string_view window, collapsed, targets, index_batch;
  };

  WindowIndexing(const Call& call, const Names& names, Shape windows)
      : call_(call), names_(names), windows_(std::move(windows)) {}

  struct Place {
    std::vector<Expr> position;  ///< Clamped.
    Expr inside = constant(DType::boolean, 1.0);
  };

  Place locate(const Indices& at) const {
    Indices outer;
    for (size_t dim = 0; dim < at.size(); ++dim) {
      if (!ops::contains(listed(names_.window), dim)) outer.push_back(at[dim]);
    }
    const auto [offsets, window] = within_window(at, outer);
    Place place;
    for (const Index& offset : offsets) place.position.push_back(index_value(offset));
    int64_t entry = 0;
    for (const size_t dim : listed(names_.targets)) {
      const Expr given =
          cast(call_.builder().at(call_.tensor(1), ops::joined(outer, {entry++})), DType::i64);
      const Expr start = clamped_start(given, call_.shape_of(0)[dim], window[dim]);
      place.position[dim] = start + place.position[dim];
      place.inside = apply(Op::bit_and, place.inside, apply(Op::equal, start, given));
    }
    return place;
  }

 private:
  ops::DimList listed(std::string_view name) const {
    return ops::dims_of(call_.integers(name), kMaxRank);
  }

  /// For each dimension of the operand: the offset from the window's start, and its extent.
  std::pair<Indices, Shape> within_window(const Indices& at, const Indices& outer) const {
    const ops::DimList batch = listed("operand_batching_dims");
    Indices offsets(call_.rank_of(0));
    Shape window(offsets.size(), 1);
    for (size_t i = 0; i < batch.size(); ++i)
      offsets.at(batch[i]) = outer.at(listed(names_.index_batch).at(i));
    for (size_t dim = 0, next = 0; dim < offsets.size(); ++dim) {
      if (ops::contains(listed(names_.collapsed), dim) || ops::contains(batch, dim)) continue;
      const size_t own = listed(names_.window).at(next++);
      std::tie(offsets[dim], window[dim]) = std::pair(at[own], windows_[own]);
    }
    return {offsets, window};
  }

  const Call& call_;
  Names names_;
  Shape windows_;
};

TensorId gather_windows(Call& call) {
  Builder& b = call.builder();
  const WindowIndexing indexing(
      call,
      {"offset_dims", "collapsed_slice_dims", "start_index_map", "start_indices_batching_dims"},
      call.shape());
  return b.map(call.shape(), [&](const Indices& at) {
    const auto [position, inside] = indexing.locate(at);
    const Expr value = ops::element_at(b, call.tensor(0), position);
    return call.text("mode") == "FILL_OR_DROP"
               ? select(inside, value, call.scalar("fill_value", call.type()))
               : value;
  });
}

/// Updates that are to be dropped go to one spare element after the flattened operand.
Operator scatter_windows(std::optional<Reducer> combine) {
  return [combine](Call& call) {
    Builder& b = call.builder();
    if (!combine && call.flag("has_function")) {
      throw InputError("applying a function at positions is not supported; use .at[].set()");
    }
    const WindowIndexing indexing(call,
                                  {"update_window_dims", "inserted_window_dims",
                                   "scatter_dims_to_operand_dims", "scatter_indices_batching_dims"},
                                  call.shape_of(2));
    const Size count = product(call.shape());
    const TensorId roomy = ops::pad(b, ops::reshape(b, call.tensor(0), {count}), {0}, {1},
                                    ops::PadMode::constant, constant(call.type(), 0.0));
    const TensorId written =
        ops::scatter(b, roomy, call.tensor(2), combine, [&](const Indices& at) {
          const auto [position, inside] = indexing.locate(at);
          Expr offset = index_value(0);
          for (size_t dim = 0; dim < position.size(); ++dim) {
            offset = (offset * index_value(call.shape()[dim])) + position[dim];
          }
          return std::vector{
              call.text("mode") == "CLIP" ? offset : select(inside, offset, index_value(count))};
        });
    return ops::reshape(b, ops::slice(b, written, {{0, 0, count}}), call.shape());
  };
}

std::vector<TensorId> sort_by_first(Call& call) {
  Builder& b = call.builder();
  if (call.integer("num_keys") != 1) throw InputError("sorting by several keys is not supported");
  const size_t dim = call.dim("dimension");
  const TensorId order = ops::top_k(b, call.tensor(0), dim, call.shape()[dim], false).positions;
  std::vector<TensorId> sorted = call.tensors("operands");
  for (TensorId& id : sorted) id = ops::gather_elements(b, id, order, dim);
  return sorted;
}

/// A key that puts floats in IEEE's total order, which XLA's top-k has: -NaN is below minus
/// infinity, and -0 below +0. In f64, narrower types leave room for those.
Expr total_order_key(const Expr& value) {
  using Limits = std::numeric_limits<double>;
  const Expr x = cast(value, DType::f64);
  const Expr is_negative =
      apply(Op::less, apply(Op::copysign, ops::like(value, 1), value), ops::like(value, 0));
  const Expr below_zero = apply(Op::min, apply(Op::max, x, ops::like(x, Limits::lowest())),
                                ops::like(x, -Limits::min()));
  return select(is_negative, select(apply(Op::equal, x, x), below_zero, ops::like(x, -INFINITY)),
                x);
}

std::vector<TensorId> largest_along(Call& call) {
  Builder& b = call.builder();
  const size_t dim = call.has("axis") ? call.dim("axis") : call.rank_of(0) - 1;
  const TensorId x = call.tensor(0);
  const TensorId keys = is_float(b.type(x)) ? ops::unary(b, x, total_order_key) : x;
  const TensorId positions = ops::top_k(b, keys, dim, call.size("k"), true).positions;
  return {ops::gather_elements(b, x, positions, dim), positions};
}

}  // namespace

OperatorRows jaxpr_indexing_operators() {
  return {
      {"dynamic_slice", dynamic_slice},
      {"dynamic_update_slice", dynamic_update_slice},
      {"gather", gather_windows},
      {"scatter", scatter_windows(std::nullopt)},
      {"scatter-add", scatter_windows(Reducer::sum)},
      {"scatter-mul", scatter_windows(Reducer::product)},
      {"scatter-max", scatter_windows(Reducer::max)},
      {"scatter-min", scatter_windows(Reducer::min)},
      {"sort", sort_by_first},
      {"top_k", largest_along},
  };
}

}  // namespace sunward::traced
