#pragma once

#include "sunward/core/graph/ops/ragged.h"
#include "sunward/systems/serve/parameters.h"
#include "sunward/systems/serve/step_graph.h"

namespace sunward::serve {

/// Makes the graphs of step_graph.h from one rank's part of a decoder's layers.
/// Activations are [tokens, width], or [tokens, heads, width].
class StepBuilder {
 public:
  StepBuilder(const Checkpoint& checkpoint, const Decoder& decoder, const Precision& precision,
              const Capacity& capacity, const Shard& shard, int threads)
      : parameters_(checkpoint, decoder),
        decoder_(decoder),
        config_(decoder.config),
        precision_(precision),
        capacity_(capacity),
        shard_(shard),
        threads_(threads) {}

  Graph build(bool finds_best) &&;
  std::vector<Graph> build_pieces() &&;
  std::vector<Graph> build_shard(bool banks_experts) &&;
  std::vector<Graph> build_offloaded(size_t first) &&;
  std::vector<Graph> build_experts(size_t first, int64_t most_rows) &&;

 private:
  /// This rank's part of a matrix: some outputs, or all outputs' sums over some of the depth.
  struct Cut {
    int64_t whole = 0;
    Slice own;
    bool is_of_depth = false;

    int64_t rows(int64_t width) const { return is_of_depth ? width : whole; }
    int64_t depth(int64_t width) const { return is_of_depth ? whole : width; }
  };
  struct Heads {
    TensorId query = 0;
    TensorId keys = 0;
    TensorId values = 0;
  };
  struct Levels {
    TensorId values = 0;
    TensorId scales = 0;
    TensorId rounded = 0;  ///< Their product.
  };

  struct Choices {
    TensorId experts = 0;
    TensorId shares = 0;
  };
  using RowOf = std::function<Index(const Indices&)>;

  // Whole graphs, in step_graph.cpp.
  void output_best(TensorId all, TensorId given);
  /// They are the last inputs.
  void output_states(const std::vector<ops::PagedCache>& caches);
  Graph attention_piece(size_t number);
  Graph feed_forward_piece(size_t number, bool banks_experts);
  Graph head_piece();
  Graph softmax_piece();
  void require_all_used();
  Graph take_graph();

  // Inputs.
  TensorId table(const char* name, const Shape& shape, int64_t count);
  TensorId add_x();
  TensorId add_sums();
  Size wanted_rows();
  void add_wanted();
  TensorId add_inputs(bool is_paged);

  // Products with weights.
  /// Floats are widened as they are read, so fp32 needs no copy of them.
  Weights in_precision(const Weights& weights, std::optional<DType> type) const;
  /// The depth is cut after rounding, so that the levels are those of one rank alone.
  Weights own_part(const Weights& weights, const Cut& cut, std::optional<DType> type,
                   const std::string& name) const;
  /// For the head and the values' projection, where four bits cost far more accuracy than
  /// elsewhere.
  std::optional<DType> sensitive_type() const;
  /// `x` with each block rounded to i8, which makes its products sums of integers.
  const Levels& in_levels(TensorId x, int64_t block);
  /// `x` as it meets numbers of this type.
  TensorId rounded_for(TensorId x, DType other);
  /// y[t, n] = sum(k) x[t, k] * weight(t, n, k)
  TensorId sum_products(TensorId x, int64_t columns, const Builder::Element& weight);
  TensorId sum_terms(TensorId x, int64_t columns, const Builder::Element& term);
  TensorId multiply(TensorId x, const Weights& weights, const std::string& name);
  /// A block's minimum meets the sum of its inputs.
  TensorId block_totals(TensorId x, int64_t block);
  /// One side of its matrix has the model's width.
  TensorId linear(const std::string& name, TensorId x, const Cut& cut);
  Weights matrix_of(const std::string& name, const Cut& cut);
  TensorId with_bias(const std::string& name, TensorId y, const Cut& cut);
  /// The queries, keys and values as rows. A GPU gets one product for them, since the last two are
  /// too narrow to fill it.
  std::array<TensorId, 3> project_inputs(TensorId x);

  // Layers.
  void layer(const std::string& name) { b_.begin_layer(prefix_ + name, "Decoder"); }
  int64_t width_of(TensorId x) const { return b_.shape(x).back().value(); }
  void enter_block(size_t number);
  TensorId with_positions(TensorId x);
  TensorId vector(const std::string& name, int64_t length);
  TensorId norm(const std::string& name, TensorId x);
  TensorId add_residual(TensorId x, TensorId result, const char* result_norm);
  TensorId rotated(TensorId x, TensorId angles);
  Cut cut_of_heads(int64_t count, const Slice& own, bool is_of_depth = false) const;
  TensorId heads_of(const std::string& letter, TensorId rows, bool has_window);
  Heads start_block(size_t number, TensorId x);
  /// Of the layer's scores.
  double divisor(size_t number) const;
  TensorId attention(size_t number, const Heads& heads, std::vector<ops::PagedCache>& caches);
  TensorId project_heads(size_t number, TensorId mixed);
  TensorId after_attention(size_t number, TensorId x, TensorId result);
  TensorId after_feed_forward(size_t number, TensorId x, TensorId result);
  TensorId finish_block(size_t number, TensorId x, TensorId mixed);
  TensorId gated(TensorId gate, TensorId up);
  TensorId before_feed_forward(TensorId x);
  TensorId feed_forward(TensorId x, const DecoderConfig::Block& kind);
  /// Of this rank's part of the vocabulary.
  TensorId logits(TensorId x);
  TensorId head(TensorId x);

  // Mixtures, in mixture/mixture_graphs.cpp.
  Choices route(TensorId x);
  /// Each row by the matrix of its own expert.
  TensorId by_experts(const std::string& part, TensorId x, TensorId of_row);
  /// `experts` has that of each row, and ascends.
  TensorId run_experts(TensorId x, const RowOf& token_of, TensorId experts);
  TensorId combine(TensorId results, const RowOf& home_of, TensorId shares);
  /// Tables of where each number goes in a stable sort, and of where each place gets its own from.
  /// Sort nodes need a fixed length, so this counts, which costs little beside the experts.
  std::pair<TensorId, TensorId> sorting(TensorId numbers);
  /// A token has a row for each of its experts, and rows are sorted so that an expert's lie
  /// together.
  TensorId experts(TensorId x);
  /// Ends a piece at the router, with `x` and then a Routed.
  void output_routing(TensorId x);
  Graph combiner_piece();

  Builder b_;
  Parameters parameters_;
  const Decoder& decoder_;
  const DecoderConfig& config_;
  Precision precision_;
  Capacity capacity_;
  Shard shard_;
  int threads_;
  Size tokens_;
  std::string prefix_;  ///< Of the current layer's names.
  ops::RaggedBatch batch_;
  TensorId places_ = 0;
  TensorId wanted_ = 0;
  std::vector<TensorId> angles_;
  std::map<std::pair<TensorId, int64_t>, Levels> levels_;  ///< By the tensor and the block.
  std::map<TensorId, TensorId> rounded_;
};

}  // namespace sunward::serve
