#pragma once

#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "sunward/core/graph/graph.h"

// Evaluates nodes on formulas of size symbols, as far as the ranges of those decide the result.

namespace sunward {

/// A formula that is not constant. Only a float has a denominator other than 1: exporters compute
/// sizes such as floor(width * 0.5) in floats.
struct Ratio {
  Size numerator;
  int64_t denominator = 1;
};

using SymbolicValue = std::variant<Scalar, Ratio>;
using SymbolicValues = std::vector<SymbolicValue>;

/// The element of a tensor at a row-major offset, if it is known.
using ElementReader = std::function<std::optional<SymbolicValue>(TensorId, int64_t offset)>;

/// All elements of a Map or a Reduce. Its extents and those of its inputs must be constants.
std::optional<SymbolicValues> evaluate_symbolic(const Graph& graph, const Node& node,
                                                const ElementReader& read);

/// The value as a ratio, unless it is a constant that is huge or no short binary fraction.
std::optional<Ratio> as_ratio(const SymbolicValue& value, DType type);

}  // namespace sunward
