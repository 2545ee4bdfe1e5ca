#pragma once

#include <optional>

#include "sunward/core/graph/builder.h"

// Operators for a batch whose sizes are data. Their integer operands are tables: see tables.h.

namespace sunward::ops {

/// A pool of pages, each with `slots` positions of one sequence. The keys' slots come last, so that
/// a vector holds one element of many keys.
struct PagedCache {
  TensorId keys = 0;    ///< [pages, heads, width, slots]
  TensorId values = 0;  ///< [pages, heads, slots, width]
};

/// The tokens of one step: any number from each sequence, in any order. A sequence's are faster if
/// they lie together.
struct RaggedBatch {
  /// [tokens]: rows of `pages`. Without it, `pages` has a row for each token, or one for all.
  std::optional<TensorId> sequences;
  TensorId positions = 0;  ///< [tokens]: each sees its own position, and those before.
  TensorId pages = 0;      ///< [sequences, most pages]: each sequence's pages, in order.
  /// [tokens]: the first position that each sees. Past its own, it sees none.
  std::optional<TensorId> starts;
};

struct PagedOptions {
  std::optional<double> scale;    ///< By default 1 / sqrt(width).
  double softcap = 0;             ///< As in AttentionOptions.
  std::optional<int64_t> window;  ///< How many positions a token sees, with its own.
  /// A context is cut into this many equal parts, which threads can share.
  int64_t parts = 1;
};

/// Queries and the result are [tokens, heads, width]. The cache may have fewer heads, each shared
/// by consecutive heads of the queries. No value outside a token's reach can affect it.
TensorId paged_attention(Builder& b, TensorId query, const PagedCache& cache,
                         const RaggedBatch& batch, const PagedOptions& options = {});

/// The sums of a softmax over some of the keys. All are f32[tokens, heads, 1], and `mixed` has a
/// width too.
struct PartialAttention {
  TensorId top = 0;  ///< The highest logit, about which the others are taken.
  TensorId total = 0;
  TensorId mixed = 0;
};

/// For a context that comes in pieces: `earlier`, and these pages after it. The first `earlier` has
/// a top of minus infinity, and zeros.
PartialAttention continue_attention(Builder& b, const PartialAttention& earlier, TensorId query,
                                    const PagedCache& cache, const RaggedBatch& batch,
                                    const PagedOptions& options);
/// Gives [tokens, heads, width].
TensorId finish_attention(Builder& b, const PartialAttention& sums, DType type);

/// The cache with each token's key and value, [tokens, heads, width], written at its place:
/// `page * slots + slot`. As states, the pools are written in place. `is_distinct` promises that
/// the places differ, as in Scatter.
PagedCache write_pages(Builder& b, const PagedCache& cache, TensorId places, TensorId keys,
                       TensorId values, bool is_distinct = false);

/// Consecutive runs of rows. Rows after the last run are in no group.
struct RowGroups {
  TensorId starts = 0;  ///< [groups]
  TensorId ends = 0;
  TensorId of_row = 0;  ///< [rows]
};

/// From the size of each. A call fails if they add up to more than `rows`.
RowGroups group_rows(Builder& b, TensorId sizes, const Size& rows);

/// y[t, n] = sum(k) x[t, k] * weights[group of t, k, n], and zero in a row without a group.
TensorId grouped_product(Builder& b, TensorId x, TensorId weights, const RowGroups& groups);
/// Its gradients for `x` and for the weights, given that for its result.
TensorId grouped_input_gradient(Builder& b, TensorId gradient, TensorId weights,
                                const RowGroups& groups);
TensorId grouped_weight_gradient(Builder& b, TensorId x, TensorId gradient,
                                 const RowGroups& groups);

}  // namespace sunward::ops
