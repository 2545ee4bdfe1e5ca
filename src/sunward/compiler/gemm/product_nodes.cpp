#include "sunward/compiler/gemm/product_nodes.h"

#include "sunward/core/graph/ops/views.h"

namespace sunward::gemm {
namespace {

/// An element of the result. A group's rows are counted from the top of all groups.
struct Place {
  Index part;
  Index row;
  Index column;
};

class ProductNodes {
 public:
  ProductNodes(Builder& builder, const Call& call)
      : builder_(builder), call_(call), product_(call.product) {}

  TensorId whole(const Shape& shape) {
    const auto place = [&](const Indices& at) {
      const size_t row_start = product_.operation == Operation::batched_gemm ? at.size() - 2 : 0;
      const auto joined = [&](size_t first, size_t last) {
        return flatten(ops::part(at, first, last), ops::part(shape, first, last));
      };
      return Place{joined(0, row_start), joined(row_start, at.size() - 1), at.back()};
    };
    const bool slides = product_.operation == Operation::conv2d;
    return finished(slides ? window_sums(shape) : sums(shape, place), place);
  }

  TensorId groups() {
    std::vector<TensorId> results;
    int64_t first_row = 0;
    for (const int64_t rows : product_.group_rows) {
      const auto place = [&](const Indices& at) {
        return Place{std::ssize(results), at[0] + first_row, at[1]};
      };
      results.push_back(finished(sums({rows, product_.columns}, place), place));
      first_row += rows;
    }
    return ops::concat(builder_, results, 0);
  }

 private:
  using Placing = std::function<Place(const Indices&)>;

  /// The element of a tensor that lies dense along `at`, whatever shape it is declared with.
  Expr dense(TensorId tensor, const Indices& at, const Shape& extents) const {
    const Index offset = flatten(at, extents).recombined();
    return builder_.at(tensor, unflatten(offset, builder_.shape(tensor)));
  }

  Expr factor(TensorId tensor, const Index& part, int64_t parts, Indices at, Shape extents,
              bool is_transposed) const {
    if (is_transposed) {
      std::swap(at[0], at[1]);
      std::swap(extents[0], extents[1]);
    }
    return cast(dense(tensor, ops::joined({part}, at), ops::joined({parts}, extents)),
                product_.sum_type());
  }

  TensorId sums(const Shape& shape, const Placing& placing) {
    const Product& p = product_;
    const bool is_batch = p.operation == Operation::batched_gemm;
    const auto term = [&](const Indices& at, const Indices& over) {
      const auto [part, row, column] = placing(at);
      return Builder::Term{factor(call_.left, is_batch ? part : 0, is_batch ? p.parts : 1,
                                  {row, over[0]}, {p.rows, p.depth}, p.left_is_transposed) *
                           factor(call_.right, part, p.parts, {over[0], column},
                                  {p.depth, p.columns}, p.right_is_transposed)};
    };
    return builder_.reduce(Reducer::sum, shape, {p.depth}, term);
  }

  TensorId window_sums(const Shape& shape) {
    const auto term = [&](const Indices& at, const Indices& over) {
      Indices pixel{at[0], 0, 0, over[2]};
      Predicate inside;
      for (size_t i = 0; i < 2; ++i) {
        const Slide& slide = product_.convolution.slides.at(i);
        pixel[i + 1] = (at[i + 1] * slide.stride) + (over[i] * slide.dilation) - slide.padding;
        inside = inside & Predicate::inside(pixel[i + 1], slide.input);
      }
      const DType type = product_.sum_type();
      // The padding is zeros that are multiplied, as in CUTLASS.
      return Builder::Term{cast(builder_.graph().at(call_.left, pixel, inside), type) *
                           cast(builder_.at(call_.right, ops::joined({at[3]}, over)), type)};
    };
    return builder_.reduce(Reducer::sum, shape, ops::part(builder_.shape(call_.right), 1), term);
  }

  Expr extra_at(size_t which, const Place& place) const {
    const Extra& extra = product_.extras[which];
    return dense(call_.extras[which],
                 {extra.by_part ? place.part : 0, extra.by_row ? place.row : 0,
                  extra.by_column ? place.column : 0},
                 {extra.by_part ? product_.parts : 1, extra.by_row ? product_.rows : 1,
                  extra.by_column ? product_.columns : 1});
  }

  TensorId finished(TensorId sum, const Placing& placing) {
    return builder_.map(builder_.shape(sum), [&](const Indices& at) {
      const auto bind = [&](const Expr& read) {
        return read->source == kSum ? cast(builder_.at(sum, at), DType::f32)
                                    : extra_at(read->source - 1, placing(at));
      };
      return cast(replace_loads(product_.epilogue, bind), product_.result_type);
    });
  }

  Builder& builder_;
  const Call& call_;
  const Product& product_;
};

}  // namespace

TensorId add_product(Builder& builder, const Call& call, const Dims& dims) {
  ProductNodes nodes(builder, call);
  return call.product.group_rows.empty() ? nodes.whole(to_shape(dims)) : nodes.groups();
}

}  // namespace sunward::gemm
