#pragma once

#include <string>

#include "sunward/compiler/import/known_values.h"
#include "sunward/core/graph/ops/indexing.h"

namespace sunward {

/// Adds the checks that a framework makes of its data while it runs. They hold for whole tensors,
/// whichever elements are read later. What is known at import is checked there, by an InputError.
class Requirements {
 public:
  /// A graph that is only counted gets none.
  Requirements(Builder& builder, KnownValues& known, bool only_counted)
      : builder_(&builder), known_(&known), only_counted_(only_counted) {}

  bool only_counted() const { return only_counted_; }

  /// No element may be zero.
  void all_true(TensorId condition, const std::string& message);
  /// Floats may be divided by anything.
  void divisor(TensorId x);
  /// Integers from `low` to below `high`. `what` names one of them, as in "a length".
  void between(TensorId x, const Size& low, const Size& high, const std::string& what);
  void positions(TensorId x, const Size& extent, ops::Negative negative);

 private:
  /// The layers of a decoder all write their caches at the same positions.
  bool is_new(TensorId x, const std::string& message);

  Builder* builder_;
  KnownValues* known_;
  bool only_counted_;
};

}  // namespace sunward
