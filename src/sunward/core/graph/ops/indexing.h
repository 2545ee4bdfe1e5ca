#pragma once

#include <optional>

#include "sunward/core/graph/builder.h"

// Operators whose positions are data. A negative position counts from the end, and one outside its
// dimension is an error when the model runs.

namespace sunward::ops {

enum class Negative : uint8_t { from_the_end, is_an_error };

/// x[position], with one i64 for each dimension. Those that are plain indices are read directly.
Expr element_at(const Builder& b, TensorId x, const std::vector<Expr>& position);
/// `x` with each element of `updates` written to its position, or joined there by `combine`.
TensorId scatter(Builder& b, TensorId x, TensorId updates, std::optional<Reducer> combine,
                 const std::function<std::vector<Expr>(const Indices&)>& position,
                 bool is_distinct = false);

/// NumPy's take. Constant positions that step evenly become a direct load.
TensorId gather(Builder& b, TensorId x, TensorId positions, size_t dim,
                Negative negative = Negative::from_the_end);
/// NumPy's take_along_axis.
TensorId gather_elements(Builder& b, TensorId x, TensorId positions, size_t dim,
                         Negative negative = Negative::from_the_end);
/// The last dimension of `positions` holds indices into the dimensions after the shared batch.
TensorId gather_nd(Builder& b, TensorId x, TensorId positions, size_t batch_rank);

/// The inverses of the two above: `x` with `updates` written there, or joined by `combine`.
TensorId scatter_elements(Builder& b, TensorId x, TensorId positions, TensorId updates, size_t dim,
                          std::optional<Reducer> combine);
TensorId scatter_nd(Builder& b, TensorId x, TensorId positions, TensorId updates,
                    std::optional<Reducer> combine);

/// NumPy's x[a, :, b] and x[a, :, b] = values: for each leading dimension, positions or a colon.
using Subscripts = std::vector<std::optional<TensorId>>;
TensorId gather_subscripts(Builder& b, TensorId x, const Subscripts& subscripts);
TensorId scatter_subscripts(Builder& b, TensorId x, const Subscripts& subscripts, TensorId values,
                            std::optional<Reducer> combine);

/// Inserts a dimension of `depth` at `dim`, which is `on` at the position and `off` elsewhere.
/// A position outside it gives `off` throughout.
TensorId one_hot(Builder& b, TensorId positions, const Size& depth, size_t dim, const Expr& on,
                 const Expr& off);

struct TopK {
  TensorId values = 0;
  TensorId positions = 0;
};

/// In order, with ties by position.
TopK top_k(Builder& b, TensorId x, size_t dim, const Size& count, bool largest);

}  // namespace sunward::ops
