// Stores the terms of the marked rows, without gaps. A warp first lists its tile's rows, so that
// all lanes work and their stores are neighbours however few rows are kept.
#include "terms.h"

struct Arguments {
  Pass pass;
  CompactArguments own;
  u64 constants[kConstants];
};

extern "C" __global__ void __launch_bounds__(kThreads) kernel_compact(const Arguments all) {
  const i64 tile = ((i64)blockIdx.x * kWarps) + own_warp();
  if (tile * kMaskTile >= all.pass.rows) return;
  const u32 own_bits = all.own.mask[(tile * kWarp) + own_lane()];
  const i64 offset = all.own.offsets[tile];
  const int count = (int)(all.own.offsets[tile + 1] - offset);
  u16* const list = (u16*)shared_memory() + (own_warp() * kMaskTile);
  for (int step = 0, listed = 0; listed < count; ++step) {
    const u32 bits = __shfl_sync(kAllLanes, own_bits, step);
    if (bits >> own_lane() & 1)
      list[listed + __popc(bits & lanes_before())] = (step * kWarp) + own_lane();
    listed += __popc(bits);
  }
  __syncwarp();

  u32 status = 0;
#pragma unroll 1
  for (int first = own_lane(); first < count; first += kUnroll * kWarp) {
    Values values[kUnroll];
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const int place = first + (i * kWarp);
      values[i] =
          evaluate(all.constants, (tile * kMaskTile) + list[min(place, count - 1)], place < count);
    }
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      if (values[i].keeps) store(all.constants, offset + first + (i * kWarp), values[i]);
      status |= values[i].status;
    }
  }
  set_bits(all.pass.status, status);
}
