#pragma once

#include "sunward/core/graph/graph.h"
#include "sunward/systems/serve/batch.h"
#include "sunward/systems/serve/decoder.h"
#include "sunward/systems/serve/shard.h"

namespace sunward::serve {

/// What one compiled step has room for.
struct Capacity {
  int64_t tokens = 512;
  int64_t sequences = 64;
  int64_t pages = 0;       ///< In the fast tier.
  int64_t pages_each = 0;  ///< Of a sequence.
  int64_t slow_pages = 0;
  memory::Residency residency;
  int64_t far_pages = 0;  ///< The last of `pages`, which kernels read from a second tier.

  int64_t context() const { return pages_each * kPageSlots; }
};

/// How the matrices and the cache are stored. Everything else is in f32.
struct Precision {
  std::optional<DType> weights;  ///< Nothing for the checkpoint's own.
  DType cache = DType::f32;
  /// If the cache has 16 bits, inputs are rounded to its type where they meet it or such a matrix,
  /// so that tensor cores can multiply them.
  bool rounds_inputs = false;

  /// For a GPU that has those. `stored` is the type of the checkpoint's embedding.
  Precision on_tensor_cores(DType stored) const;
};

/// Takes auto, fp32, bf16, int8 or int4. Throws InputError.
Precision find_precision(const std::string& name);

/// One step over a ragged batch. Its inputs are each token's `x` (its embedding) and `positions`;
/// the `wanted` tokens; the angles of each rotation; `sequences`, `places` and `pages`, as in
/// ops/ragged.h; and each layer's keys and values, which are states. The first output has the
/// log-probabilities that follow each wanted token.
///
/// With `finds_best`, the first output has only the rows that a table `given` names, which comes
/// after `pages`. Two more outputs have each row's likeliest token, and its log-probability. A
/// device then need not send what nobody reads.
Graph step_graph(const Checkpoint& checkpoint, const Decoder& decoder, const Precision& precision,
                 const Capacity& capacity, bool finds_best, int threads);

/// The same step, cut at each layer's attention, which is left to the caller. All pieces take `x`,
/// `positions`, `wanted`, the angles, and then the result of the attention before, as
/// [tokens, heads, width]. They give the next `x` and the next layer's queries, keys and values,
/// but for the last, which gives the log-probabilities.
std::vector<Graph> step_pieces(const Checkpoint& checkpoint, const Decoder& decoder,
                               const Precision& precision, const Capacity& capacity, int threads);

/// One rank's part of the step, cut wherever all ranks must add their `sums`. A piece first adds
/// those of the piece before to `x`, and gives the next `x` and its own part of the next sums.
///
/// - Each layer has a piece for attention, which takes the step's inputs, the sums, and the layer's
///   keys and values, and then one for its feed-forward block, which takes `x` and the sums.
///   With `banks_experts`, that of a mixture ends at its router, as the offloaded pieces do.
/// - The head takes `x`, the sums and `wanted`, and gives only the logits of the rank's tokens.
/// - Rank 0 has a last piece, from each rank's logits to the log-probabilities.
///
/// Throws InputError if the shard would cut a block of levels.
std::vector<Graph> shard_pieces(const Checkpoint& checkpoint, const Decoder& decoder,
                                const Precision& precision, const Capacity& capacity,
                                const Shard& shard, bool banks_experts, int threads);

/// The step, cut at the router of each mixture from the layer `first` on. A piece takes the step's
/// inputs, the `sums` of the experts before it, and its own layers' keys and values. It gives the
/// next `x` and the arrays of a Routed, but for the last, which gives the log-probabilities.
std::vector<Graph> offloaded_pieces(const Checkpoint& checkpoint, const Decoder& decoder,
                                    const Precision& precision, const Capacity& capacity,
                                    size_t first, int threads);

/// The experts of each mixture from the layer `first` on: from `x`, and the tables `sources` and
/// `items` of ExpertRows, to each row's result. A last graph takes those results, the row of each
/// choice and the shares, and gives the sums.
std::vector<Graph> expert_graphs(const Checkpoint& checkpoint, const Decoder& decoder,
                                 const Precision& precision, const Capacity& capacity, size_t first,
                                 int64_t most_rows, int threads);

}  // namespace sunward::serve
