// Sets a bit for each row that is kept, and counts those of each tile.
#include "terms.h"

struct Arguments {
  Pass pass;
  MarkArguments own;
  u64 constants[kConstants];
};

extern "C" __global__ void __launch_bounds__(kThreads) kernel_mark(const Arguments all) {
  const i64 tile = ((i64)blockIdx.x * kWarps) + own_warp();
  const i64 first = tile * kMaskTile;
  if (first >= all.pass.rows) return;
  u32 own_bits = 0, count = 0, status = 0;
#pragma unroll 1
  for (int step = 0; step < kWarp && first + (step * kWarp) < all.pass.rows; step += kUnroll) {
    Values values[kUnroll];
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const i64 row = first + ((step + i) * kWarp) + own_lane();
      values[i] = evaluate(all.constants, row, row < all.pass.rows);
    }
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const u32 bits = __ballot_sync(kAllLanes, values[i].keeps);
      if (own_lane() == step + i) own_bits = bits;
      count += __popc(bits);
      status |= values[i].status;
    }
  }
  all.own.mask[(tile * kWarp) + own_lane()] = own_bits;
  if (own_lane() == 0) all.own.counts[tile] = count;
  set_bits(all.pass.status, status);
}
