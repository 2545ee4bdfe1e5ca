#pragma once

#include <optional>

#include "sunward/core/graph/builder.h"

// Random numbers are formulas of a seed and of an element's row-major position. So an element has
// one value whoever computes it, on any number of threads. docs/compiler/random.md defines them.

namespace sunward::ops {

/// The numbers of one random operator.
struct Draw {
  std::optional<Expr> seed;  ///< An i64. A graph that is only counted has none, and gets constants.
  int64_t number = 0;        ///< Tells apart the draws that share a seed.
};

/// The value of the graph's seed input, which the first call adds.
Expr seed_input(Builder& b);
/// A seed of its own for each turn of the loops that are open.
Expr seed_of_turn(const Builder& b, Expr seed);

// These give the element at a row-major position.

/// A float from 0 to below 1.
Expr uniform_at(const Draw& draw, const Index& position, DType type);
/// Standard normal, in f64 for that type and otherwise in f32.
Expr normal_at(const Draw& draw, const Index& position, DType type);
/// Exponential with a mean of 1, and never 0, in the same types.
Expr exponential_at(const Draw& draw, const Index& position, DType type);
/// True with this probability.
Expr bernoulli_at(const Draw& draw, const Index& position, const Expr& probability);
/// An i64 from 0 to below `count`, which is read as unsigned. A count of 0 stands for 2^64.
Expr random_integer_at(const Draw& draw, const Index& position, const Expr& count);

struct Dropout {
  TensorId result = 0;
  TensorId kept = 0;  ///< Booleans.
};

/// Multiplies each element by 0 with the probability `ratio`, and else by 1 / (1 - ratio).
Dropout dropout(Builder& b, TensorId x, const Expr& ratio, const Draw& draw);

/// i64 positions along the last dimension of `weights`, each as likely as its weight.
TensorId sample_with_replacement(Builder& b, TensorId weights, const Size& count, const Draw& draw);
TensorId sample_without_replacement(Builder& b, TensorId weights, const Size& count,
                                    const Draw& draw);
/// The i64 numbers from 0 to below `count`, shuffled.
TensorId permutation(Builder& b, const Size& count, const Draw& draw);

}  // namespace sunward::ops
