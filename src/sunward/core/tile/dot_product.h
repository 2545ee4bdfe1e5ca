#pragma once

#include <optional>
#include <vector>

#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

/// A widening dot product: what one instruction adds to each i32 of a vector, or for bf16 to each
/// f32. An operand is given by its first element, and goes on with the next ones of its loads: two
/// shorts in all, or four bytes.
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

/// Whether the operation's last axis is a `dot`, of a sum that has a widening product's type.
bool sums_along_dot(const Operation& operation);

/// A whole block of such products in memory, for a matrix unit:
///
///     mma (m < rows, n < columns) over (s < steps, d < terms dot):
///         target[m, n] <- i32(a[m, terms * s + d]) * i32(b[s, terms * n + d])
struct MatrixProduct {
  struct Operand {
    Expr first;         ///< Its first element.
    int64_t pitch = 0;  ///< In elements, from each `m` or `s` to the next.
  };

  Operand target, a, b;
  int64_t rows = 0, columns = 0, steps = 0, terms = 0;
};

std::optional<MatrixProduct> find_matrix_product(const Kernel& kernel, const Operation& operation);

}  // namespace sunward::tile
