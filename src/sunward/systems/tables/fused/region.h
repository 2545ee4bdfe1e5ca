#pragma once

#include <array>

#include "sunward/systems/tables/expressions/expression.h"

namespace sunward::tables {

/// The part of some expressions that one kernel can compute, with the interpreter's very bits.
/// The expressions must outlive it.
struct Region {
  static constexpr size_t kMostInputs = 64;

  struct Part {
    const Expression* expression;
    bool is_input;                 ///< A column, or what only the interpreter can compute.
    std::array<int, 3> arguments;  ///< Earlier parts.
    int constant;                  ///< Where its own start among the integers or the reals.
  };

  /// It is empty if one kernel would save too little, or be too large. A root may be null.
  static Region of(std::span<const ExpressionPtr> roots);

  bool empty() const { return outputs.empty(); }
  /// The names of its functions, for a report.
  std::string label() const;

  std::vector<Part> parts;
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// Constants are arguments of the kernel, so that other values need no new one.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::string shape;  ///< The same for regions that have the same kernel.
};

/// The divisor, if the expression divides integers by a positive literal. A kernel has it built in,
/// so that it can multiply instead.
const Wide* fixed_divisor(const Expression& expression);

}  // namespace sunward::tables
