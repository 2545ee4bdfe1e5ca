#pragma once

#include <functional>
#include <optional>

#include "sunward/core/graph/builder.h"

// Queries, keys and values are [batch, heads, length, width].

namespace sunward::ops {

struct AttentionOptions {
  std::optional<double> scale;  ///< By default 1 / sqrt(width).
  double softcap = 0;           ///< If positive, scores become softcap * tanh(score / softcap).
  /// Broadcasts to [batch, heads, queries, keys]: booleans that allow, or floats to add.
  std::optional<TensorId> mask;
  /// How many keys before and after its own position a query sees. Causal is 0 after.
  std::optional<int64_t> reach_before;
  std::optional<int64_t> reach_after;
  Size first_query;  ///< The position of the first query among the keys.
  /// Integers [batch]. Later keys are padding, and the last query is at the last real key.
  std::optional<TensorId> key_counts;
  /// Scores that are all minus infinity give zeros even without a mask, as in PyTorch.
  bool hides_by_scores = false;
  bool wide_softmax = false;  ///< Takes the softmax in f64.
  bool all_scores = false;    ///< Computes the scores of pairs out of reach too, instead of 0.
  /// Changes the weights after the softmax, as dropout does.
  std::function<TensorId(TensorId)> change_weights;
};

/// The stages before `result` are [batch, heads, queries, keys].
struct Attention {
  TensorId result = 0;
  TensorId scores = 0;
  TensorId capped = 0;
  TensorId masked = 0;
  TensorId weights = 0;
};

/// Keys and values may have fewer heads, each shared by consecutive query heads. A query that may
/// see no key gives zeros. The reach is the domain of both contractions, so only live pairs count.
Attention attention(Builder& b, TensorId query, TensorId key, TensorId value,
                    const AttentionOptions& options);

/// If a mask of booleans is causal in each of its matrices: its `first_query`.
std::optional<int64_t> causal_offset(const Array& mask);

/// Rotates pairs among the first elements of each head: neighbours if `interleaved`, else one from
/// each half. `cos` and `sin` are [batch or 1, length, pairs].
TensorId rotary_embedding(Builder& b, TensorId x, TensorId cos, TensorId sin, bool interleaved);

}  // namespace sunward::ops
