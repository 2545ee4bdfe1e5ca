#pragma once

#include <string>

#include "sunward/analysis/bound/graph_work.h"

// A benchmark's reference says what the results are, and not how to compute them. So its bound
// takes the fastest way that the problem allows. docs/analysis/problems.md has the rules.

namespace sunward::bound {

/// Lowers the counts to what any solution must do: products of quantised operands are done in the
/// operands' type, elements that no output needs are not computed, and constants are not read.
void take_shortcuts(const Roles& roles, GraphWork& work);

/// How an fp32 product can be done on the units that multiply 16-bit floats.
class HalfProducts {
 public:
  /// For results that may be off by `absolute + relative * |result|`.
  HalfProducts(double absolute, double relative);

  /// With fp32 products at this rate, where that is higher than their own.
  Machine allowed_on(Machine machine) const;
  /// In which arithmetic the products of this work are counted, and why.
  std::string describe(const LeastByType& least) const;

 private:
  double absolute_;
  double relative_;
  int passes_;
};

}  // namespace sunward::bound
