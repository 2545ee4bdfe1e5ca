#pragma once

#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/simt/block_product.h"

namespace sunward::simt {

/// A group of the contraction or grouped family, as
///
///     target[batch, row, column] = result(sum of left[row, depth] * right[column, depth])
struct Operands {
  Nest nest;
  Axis batch;
  Matrix left;
  Matrix right;
  Multiplier multiplier;
  /// Set if the data chooses each row's batch of the right operand: a formula of the row.
  std::optional<Index> group;

  bool has_range_of_rows() const { return left.own.extent.depends_on_sizes(); }
  bool can_pack(const KernelBuilder& builder, const Matrix& matrix) const;
  /// Packs constants in the order that tiles of this form are copied in, with their zeros.
  /// Under a range of rows it takes small blocks instead, which tiles of any size read well.
  Matrix packed_if_constant(KernelBuilder& builder, const Matrix& matrix, TileForm form) const;
};

Operands make_operands(KernelBuilder& builder, const Problem& problem);

}  // namespace sunward::simt
