#include <cmath>

#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/gradients.h"
#include "sunward/core/graph/ops/reductions.h"

namespace sunward::ops {

AttentionGradients attention_gradients(Builder& b, TensorId gradient, TensorId query, TensorId key,
                                       TensorId value, const AttentionOptions& options) {
  const DType type = b.type(query);
  for (TensorId* operand : {&gradient, &query, &key, &value}) *operand = widened(b, *operand);
  const TensorId weights = attention(b, query, key, value, options).weights;
  const Shape pairs = b.shape(weights);
  const Size sharing = pairs[1] == b.shape(key)[1] ? 1 : pairs[1] / b.shape(key)[1];
  const double scale =
      options.scale.value_or(1 / std::sqrt(static_cast<double>(b.shape(query)[3].value())));

  const TensorId of_weights = b.reduce(
      Reducer::sum, pairs, {b.shape(value)[3]}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{b.at(gradient, replaced(at, 3, over[0])) *
                             b.at(value, {at[0], at[1] / sharing, at[3], over[0]})};
      });
  const TensorId centre =
      reduce_over(b, binary(b, weights, of_weights, Op::mul), Reducer::sum, {{3}});
  const TensorId of_products =
      elementwise(b, {weights, of_weights, centre},
                  [&](const std::vector<Expr>& e) { return scaled(e[0] * (e[1] - e[2]), scale); });
  const TensorId of_query = b.reduce(
      Reducer::sum, b.shape(query), {pairs[3]}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{b.at(of_products, replaced(at, 3, over[0])) *
                             b.at(key, {at[0], at[1] / sharing, over[0], at[3]})};
      });
  // A key and a value collect from all the queries of the heads that share them.
  const auto over_queries = [&](TensorId by_pair, TensorId by_query, const Shape& shape) {
    return b.reduce(Reducer::sum, shape, {sharing, pairs[2]},
                    [&](const Indices& at, const Indices& over) {
                      const Index head = (at[1] * sharing) + over[0];
                      return Builder::Term{b.at(by_pair, {at[0], head, over[1], at[2]}) *
                                           b.at(by_query, {at[0], head, over[1], at[3]})};
                    });
  };
  return {cast_to(b, of_query, type),
          cast_to(b, over_queries(of_products, query, b.shape(key)), type),
          cast_to(b, over_queries(weights, gradient, b.shape(value)), type)};
}

}  // namespace sunward::ops
