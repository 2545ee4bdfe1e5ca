#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/graph/expr.h"

// One CUTLASS kernel, as a `.gemm` file or the optimizer describes it.

namespace sunward::gemm {

enum class Architecture : uint8_t { sm_80, sm_90a };
enum class Operation : uint8_t { gemm, batched_gemm, grouped_gemm, conv2d };

/// How a block's warps share the work. sm_80 has only the first, and sm_90a the others.
enum class Style : uint8_t {
  multistage,        ///< All warps copy with cp.async, and multiply.
  warp_specialized,  ///< One warp group copies with TMA, and one multiplies.
  pingpong,          ///< Two multiply, each a tile of its own, and the block goes on to more.
  cooperative,       ///< The same, but they take half of one tile each.
};

// In the order of those enumerations.
constexpr std::array<std::string_view, 2> kArchitectureNames{"sm_80", "sm_90a"};
constexpr std::array<std::string_view, 4> kOperationNames{"gemm", "batched_gemm", "grouped_gemm",
                                                          "conv2d"};
constexpr std::array<std::string_view, 4> kStyleNames{"multistage", "warp_specialized", "pingpong",
                                                      "cooperative"};

std::string_view name_of(Architecture architecture);
std::string_view name_of(Operation operation);
std::string_view name_of(Style style);
/// Such as 90.
int capability_of(Architecture architecture);
/// Code for sm_80 can be built for any later GPU, but sm_90a's instructions are Hopper's alone.
bool suits(Architecture architecture, int capability);

/// What changes a kernel's speed, and not its meaning.
struct Tiling {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t cluster_rows = 1;
  int64_t cluster_columns = 1;
  int64_t stages = 0;
  Style style = Style::multistage;

  /// As a line of a `.gemm` file.
  std::string text() const;
  bool operator==(const Tiling&) const = default;
};

/// A tensor that an epilogue reads. It lies dense along the dimensions that it has.
struct Extra {
  DType type = DType::f32;
  bool by_part = false;
  bool by_row = false;
  bool by_column = false;

  bool is_matrix() const { return by_row && by_column; }
  bool operator==(const Extra&) const = default;
};

/// One spatial dimension of a convolution.
struct Slide {
  int64_t input = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t padding = 0;  ///< On each side.
  int64_t dilation = 1;

  /// From the first tap to the last.
  int64_t reach() const { return (window - 1) * dilation; }
  int64_t output() const;
};

struct Convolution {
  int64_t images = 0;
  int64_t channels = 0;
  std::array<Slide, 2> slides;  ///< Height, then width.
};

/// In a product's epilogue, the source that stands for the sum. Extra i is the source i + 1.
constexpr SourceId kSum = 0;

/// result[part, row, column] = epilogue(sum over depth of left[part, row, depth] *
///                                      right[part, depth, column], the extras there)
///
/// A part is one matrix of a batch, or a group. Groups lie one below another in `left` and
/// `result`. A convolution's rows are its output pixels, and its depth is the window times the
/// channels.
struct Product {
  Architecture architecture = Architecture::sm_80;
  Operation operation = Operation::gemm;
  int64_t parts = 1;
  int64_t rows = 0;  ///< Of each matrix of a batch, but of all groups together.
  int64_t columns = 0;
  int64_t depth = 0;
  Dims group_rows;
  Convolution convolution;

  DType operand_type = DType::f16;  ///< f32 is multiplied as TF32.
  DType result_type = DType::f16;
  bool left_is_transposed = false;   ///< It lies as [depth, rows].
  bool right_is_transposed = false;  ///< It lies as [columns, depth], as a filter always does.

  std::vector<Extra> extras;
  /// Of loads without indices. Its value is then rounded to `result_type`.
  Expr epilogue = load(kSum, DType::f32, {});
  Tiling tiling;

  DType sum_type() const { return operand_type == DType::i8 ? DType::i32 : DType::f32; }
  /// How many elements lie side by side in each operand.
  int64_t left_run() const;
  int64_t right_run() const;
  int64_t tallest_part() const;
  /// The tiles that cover the result.
  int64_t tile_count(const Tiling& with) const;
};

}  // namespace sunward::gemm
