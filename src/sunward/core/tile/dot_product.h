#pragma once

#include <optional>
#include <vector>

#include "sunward/core/graph/expr.h"

namespace sunward::tile {

/// A widening dot product: what one instruction adds to each i32 of a vector. An operand is given
/// by its first element, and goes on with the next ones of its loads: two shorts in all, or four
/// bytes.
struct DotProduct {
  struct Factors {
    Expr a;
    Expr b;
  };

  /// Without saturation there is one pair of factors, and the sum is plain:
  ///
  ///     i32(a[0]) * i32(b[0]) + i32(a[1]) * i32(b[1]) + ...
  std::vector<Factors> factors;
  /// As x86 multiplies bytes without VNNI. Each two products are summed and saturated to an i16.
  /// Those of all the factors are added in i16, and only then widened.
  bool saturates = false;

  /// How many terms the sum has, which is the extent of an operation's `dot` axis.
  int64_t term_count() const;
  Expr term(const Index& place) const;
  Expr sum() const;
};

/// The dot product whose `sum` this is, if any.
std::optional<DotProduct> find_dot_product(const Expr& sum);

}  // namespace sunward::tile
