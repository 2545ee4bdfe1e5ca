#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

#include "sunward/dtype.h"

namespace sunward::mapping {

constexpr int kMaxAxes = 16;
constexpr int kMaxOperands = 32;
/// With these limits, no count of bytes overflows.
constexpr int64_t kMaxPoints = int64_t{1} << 52;

using AxisSet = std::bitset<kMaxAxes>;
/// One number for each axis.
using PerAxis = std::array<int64_t, kMaxAxes>;

/// An index such as `2*p + r`. A constant shifts a tile without changing its size, and is dropped.
struct Subscript {
  struct Term {
    int axis = 0;
    int64_t stride = 1;

    bool operator==(const Term&) const = default;
  };
  std::vector<Term> terms;

  /// How many values it takes while each axis runs over its extent.
  int64_t values(const PerAxis& extents) const;
  bool operator==(const Subscript&) const = default;
};

/// One use of a tensor in one statement. No axis is in two of its subscripts.
struct Operand {
  std::string tensor;
  std::string text;  ///< As written: "A[m,k]".
  std::vector<Subscript> subscripts;
  AxisSet axes;
  int statement = 0;
  bool is_written = false;
  /// Written by one statement of a chain and read by another.
  bool is_intermediate = false;
  DType type = DType::f32;

  int64_t bytes(const PerAxis& extents) const;
  bool operator==(const Operand&) const = default;
};

struct Statement {
  AxisSet axes;
  int flops_per_point = 0;

  bool operator==(const Statement&) const = default;
};

/// An einsum, or a chain of them that shares its outer loops.
struct Workload {
  std::vector<std::string> axes;
  PerAxis sizes{};
  std::vector<Statement> statements;
  std::vector<Operand> operands;

  int axis_count() const { return static_cast<int>(axes.size()); }
  /// The number of the axis. Throws InputError, listing the choices.
  int axis(std::string_view name) const;
  /// The same for a tensor, as a set of its operands.
  std::bitset<kMaxOperands> uses_of(std::string_view tensor) const;

  int64_t points(const AxisSet& among, const PerAxis& extents) const;
  double flops(const PerAxis& extents) const;
  /// The axes whose loops all statements can share: no intermediate is needed across their tiles.
  AxisSet shareable_axes() const;
  bool operator==(const Workload&) const = default;
};

/// Adds a statement such as "C[m,n] += A[m,k] * B[k,n]", and any new axes, with no size yet.
/// Throws InputError.
void add_statement(Workload& workload, std::string_view einsum);

/// `sizes` are for the axes in the order in which they first appear.
Workload workload_of(std::string_view einsum, const std::vector<int64_t>& sizes,
                     DType type = DType::f32);

}  // namespace sunward::mapping
