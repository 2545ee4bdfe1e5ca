#pragma once

#include "sunward/compiler/import/decoder_config.h"
#include "sunward/core/graph/graph.h"

namespace sunward {

enum class Phase : uint8_t {
  prefill,   ///< All tokens in; their keys and values, and the last one's logits, out.
  decode,    ///< The last token in, with the others' keys and values.
  training,  ///< All tokens in, and all logits out.
};

/// A graph with the decoder's work, for counting: its weights are zeros that take no memory, and
/// every token goes to the same experts, which is the least that routing allows.
Graph decoder_graph(const DecoderConfig& config, Phase phase, int64_t batch, int64_t tokens);

}  // namespace sunward
