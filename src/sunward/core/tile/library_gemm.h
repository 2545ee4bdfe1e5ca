#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "sunward/dtype.h"

namespace sunward::gemm {
struct Product;
}

namespace sunward::tile {

/// A kernel that is a plain product of dense matrices, which a vendor's library can do instead.
struct LibraryGemm {
  DType type = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool left_is_transposed = false;   ///< It lies as [depth, rows].
  bool right_is_transposed = false;  ///< It lies as [columns, depth].
  bool allows_tf32 = false;
  // Positions among the parameters. The bias has one element for each column, and is -1 for none.
  int64_t left = 0;
  int64_t right = 0;
  int64_t bias = -1;
  int64_t output = 0;

  /// If set, CUTLASS does this product, and of the above only the three positions count.
  std::shared_ptr<const gemm::Product> cutlass;
  std::vector<int64_t> extras;  ///< The positions of what its epilogue reads.
};

}  // namespace sunward::tile
