#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/core/base/files.h"
#include "sunward/dtype.h"

namespace sunward {

/// What a Hugging Face config.json says of a decoder's shape.
struct DecoderConfig {
  /// What the family decides.
  struct Style {
    bool is_gated = true;     ///< Its feed-forward blocks have three matrices, and not two.
    bool is_classic = false;  ///< Layer norm, GELU, and biases everywhere.
    bool learns_positions = false;
    bool norms_heads = false;  ///< Of queries and keys.
    bool norms_results = false;
    bool has_qkv_bias = false;
    bool is_tied = false;  ///< The embedding is the output head too.
  };
  struct Experts {
    int64_t count = 0;
    int64_t chosen = 0;
    int64_t width = 0;
    int64_t shared_width = 0;
  };
  /// Attention whose keys and values are kept in one narrow form.
  struct Latent {
    int64_t query_rank = 0;  ///< 0 if queries are projected directly.
    int64_t rank = 0;
    int64_t plain_width = 0;
    int64_t rotary_width = 0;
    int64_t value_width = 0;
  };
  struct Block {
    std::optional<int64_t> window;  ///< How many keys a query sees, its own included.
    bool has_experts = false;
  };

  Style style;
  DType type = DType::f32;
  std::string type_origin;         ///< For the user, if the configuration does not state the type.
  DType matrix_type = DType::f32;  ///< Of the blocks' weights, which may be quantised.
  DType expert_type = DType::f32;
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t width = 0;
  int64_t inner_width = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_width = 0;
  Experts experts;
  std::optional<Latent> latent;
  std::vector<Block> blocks;
};

/// Throws InputError, with the key or the line, also for a family that is not known.
/// Without a dtype, the type is that of the weights beside the file, or else `published_type`, or
/// else the one that is usual for the family.
DecoderConfig read_decoder_config(const Path& file, std::optional<DType> published_type = {});

}  // namespace sunward
