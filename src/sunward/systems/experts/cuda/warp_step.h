// One step of tile_product.h where each warp multiplies alone. A warp has 64 rows by 32 columns.
#pragma once

namespace sunward::experts {

FUNCTION int first_row() { return warp() / 4 * 64; }
FUNCTION int first_column() { return warp() % 4 * 32; }
FUNCTION int row_of(int part, int place) {
  return first_row() + (part / 4 * 16) + (place / 2 * 8) + (lane() / 4);
}
FUNCTION int column_of(int part, int place) {
  return first_column() + (part % 4 * 8) + (lane() % 4 * 2) + (place % 2);
}

// Four squares of 8 by 8, from `line` and `depth` on. Square s is s % 2 squares further along the
// lines, and s / 2 along the depth.
template <class Side>
FUNCTION void read_squares(u32 (&words)[4], const T* stage, int line, int depth) {
  line += lane() / 8 % 2 * 8;
  depth += lane() / 16 * 8;
  if constexpr (Side::kIsTransposed)
    load_transposed_fragments(words[0], words[1], words[2], words[3],
                              stage + Side::offset_of(line, depth + (lane() % 8)));
  else
    load_fragments(words[0], words[1], words[2], words[3],
                   stage + Side::offset_of(line + (lane() % 8), depth));
}

template <class Left, class Right>
FUNCTION void add_on_tensor_cores(Sums& sums, const T* left, const T* right, int rows) {
#pragma unroll
  for (int depth = 0; depth < kStepDepth; depth += 16) {
    u32 b[2][4];
    read_squares<Right>(b[0], right, first_column(), depth);
    read_squares<Right>(b[1], right, first_column() + 16, depth);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first_row() + (16 * i) >= rows) break;
      u32 a[4];
      read_squares<Left>(a, left, first_row() + (16 * i), depth);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        f32(&c)[4] = sums[(4 * i) + j];
        SUNWARD_MULTIPLY(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[j / 2][j % 2],
                         b[j / 2][2 + (j % 2)]);
      }
    }
  }
}

// A step's terms are first added among themselves. One chain along the whole depth would be several
// times less accurate than PyTorch.
template <class Left, class Right>
FUNCTION void add_in_f32(Sums& sums, const T* left, const T* right, int rows) {
  Sums own = {};
#pragma unroll 4
  for (int depth = 0; depth < kStepDepth; ++depth) {
    f32 b[8];
#pragma unroll
    for (int n = 0; n < 8; ++n)
      b[n] = widen(right[Right::offset_of(column_of(n / 2, n % 2), depth)]);
#pragma unroll
    for (int m = 0; m < 8; ++m) {
      if (first_row() + (8 * m) >= rows) break;
      const f32 a = widen(left[Left::offset_of(row_of(m / 2 * 4, m % 2 * 2), depth)]);
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        f32& sum = own[(m / 2 * 4) + (n / 2)][(m % 2 * 2) + (n % 2)];
        sum = fused(a, b[n], sum);
      }
    }
  }
#pragma unroll
  for (int at = 0; at < 64; ++at) sums[at / 4][at % 4] += own[at / 4][at % 4];
}

template <class Left, class Right, class Fetch>
FUNCTION void add_step(Sums& sums, const T* left, const T* right, int rows, Fetch fetch) {
  __syncthreads();
  fetch();
  if (first_row() >= rows) return;
  if constexpr (sizeof(T) == 2)
    add_on_tensor_cores<Left, Right>(sums, left, right, rows);
  else
    add_in_f32<Left, Right>(sums, left, right, rows);
}

}  // namespace sunward::experts
