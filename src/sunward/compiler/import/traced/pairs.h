#pragma once

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/complex.h"

// A complex tensor is imported as a pair of real ones, and JAX's random keys as a pair of u32.
// Inputs, outputs and constants hold the two in a further, last dimension.

namespace sunward::traced {

/// An operator for calls that take or give pairs. It gives two tensors for each result that is a
/// pair. `on_reals` is the ordinary operator of the same name, if there is one.
using PairOperator = std::function<Results(Call&, const Operator& on_reals)>;
using PairRows = std::vector<std::pair<std::string, PairOperator>>;

/// Those that are linear, or products, and so follow from the ordinary operators.
PairRows linear_pair_operators(std::string_view dialect);
PairRows aten_complex_operators();
PairRows jaxpr_complex_operators();
PairRows jaxpr_key_operators();

/// For one that needs no ordinary operator.
PairOperator on_pairs(const Operator& build);

bool holds_pair(const Argument& argument);
/// An argument as a pair of this type. A real one gets zeros.
ops::Pair pair_of(const Call& call, Key key, DType type);

// The first argument, from or to a last dimension of two.
Results taken_apart(Call& call);
Results put_together(Call& call);

}  // namespace sunward::traced
