// One step of tile_product.h on Hopper, whose warps multiply in fours straight from shared memory.
// A warp has 16 rows by all columns.
#pragma once

namespace sunward::experts {

FUNCTION int row_of(int /*part*/, int place) {
  return (16 * warp()) + (place / 2 * 8) + (lane() / 4);
}
FUNCTION int column_of(int part, int place) { return (8 * part) + (lane() % 4 * 2) + (place % 2); }

template <class Side>
FUNCTION u64 describe(const T* stage, int line, int depth) {
  constexpr int kRowBytes = kStepDepth * sizeof(T);
  return describe_operand(stage + Side::offset_of(line, 0),
                          depth * (Side::kIsTransposed ? kRowBytes : sizeof(T)),
                          Side::kIsTransposed ? kStepDepth * kRowBytes : 16);
}

#define SUNWARD_FOUR(i) SUM(sums[i][0]), SUM(sums[i][1]), SUM(sums[i][2]), SUM(sums[i][3])
#define SUNWARD_SIXTEEN(i) \
  SUNWARD_FOUR(i), SUNWARD_FOUR((i) + 1), SUNWARD_FOUR((i) + 2), SUNWARD_FOUR((i) + 3)
#define SUNWARD_ADD(transposes)                                                                    \
  START_PRODUCT("wgmma.mma_async.sync.aligned.m64n128k16.f32." SUNWARD_TYPE "." SUNWARD_TYPE       \
                " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "    \
                "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "      \
                "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, "      \
                "%47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, "      \
                "%62, %63}, %64, %65, 1, 1, 1, " transposes ";",                                   \
                (SUNWARD_SIXTEEN(0), SUNWARD_SIXTEEN(4), SUNWARD_SIXTEEN(8), SUNWARD_SIXTEEN(12)), \
                (DESCRIPTOR(a), DESCRIPTOR(b)))

FUNCTION void pin_all(Sums& sums) {
#pragma unroll
  for (int at = 0; at < 64; ++at) pin(sums[at / 4][at % 4]);
}

// `fetch` runs while the tensor cores work.
template <class Left, class Right, class Fetch>
FUNCTION void add_step(Sums& sums, const T* left, const T* right, int /*rows*/, Fetch fetch) {
  static_assert(Right::kIsTransposed || !Left::kIsTransposed);
  show_writes_to_products();
  __syncthreads();
  pin_all(sums);
  begin_products();
#pragma unroll
  for (int depth = 0; depth < kStepDepth; depth += 16) {
    const u64 a = describe<Left>(left, warp() / 4 * 64, depth);
    const u64 b = describe<Right>(right, 0, depth);
    if constexpr (Left::kIsTransposed)
      SUNWARD_ADD("1, 1");
    else if constexpr (Right::kIsTransposed)
      SUNWARD_ADD("0, 1");
    else
      SUNWARD_ADD("0, 0");
  }
  commit_products();
  fetch();
  wait_for_products<0>();
  pin_all(sums);
}

}  // namespace sunward::experts
