#pragma once

#include <optional>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// A value of the form `(levels - zero) * scale`, as ops/quantization.h writes it.
struct Quantized {
  Expr levels;  ///< A plain load of integers of at most 8 bits.
  Expr zero;    ///< An i32 that the type of the levels could hold.
  Expr scale;   ///< Of the value's type, which is f32 or i32.

  /// A sum of this many products of centred levels always fits an i32.
  static constexpr int64_t kMostTerms = INT32_MAX / (UINT8_MAX * UINT8_MAX);

  Expr centred() const { return cast(levels, DType::i32) - zero; }
};

std::optional<Quantized> find_quantized(const Expr& value);

/// The value that the node gives, before any rounding to a short float, if it is a map of that
/// form.
std::optional<Quantized> dequantized_by(const Node& node);
inline bool is_dequantizer(const Node& node) { return dequantized_by(node).has_value(); }

/// Whether the graph could gain from instructions that multiply bytes.
bool has_quantized_products(const Graph& graph);
/// The same for those that multiply bf16.
bool has_bf16_products(const Graph& graph);

}  // namespace sunward
