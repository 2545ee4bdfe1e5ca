// The first half of a radix sort's pass. Each warp counts the digits of a tile, and the block sums
// those of its span of tiles.
#include "terms.h"

extern "C" __global__ void __launch_bounds__(kThreads) kernel_count(const SortArguments all) {
  static_assert(kDigits == kThreads, "each thread has a digit");
  u32* const counts = (u32*)shared_memory();
  for (int warp = 0; warp < kWarps; ++warp) counts[(warp * kDigits) + threadIdx.x] = 0;
  __syncthreads();
  const i64 first_tile = (i64)blockIdx.x * kWarps;
  const i64 start = (first_tile + own_warp()) * kSortTile;
  const Word* const words = (const Word*)all.words + start;
  const int size = (int)min(all.count - start, (i64)kSortTile);
  u32* const of_tile = counts + (own_warp() * kDigits);
#pragma unroll 1
  for (int first = own_lane(); first < size; first += kWarp * kSortItems) {
    Word own[kSortItems];
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) own[i] = words[min(first + (i * kWarp), size - 1)];
#pragma unroll
    for (int i = 0; i < kSortItems; ++i)
      if (first + (i * kWarp) < size)
        atomicAdd(of_tile + ((u32)(own[i] >> (u32)all.shift) & (u32)all.digit_mask), 1U);
  }
  __syncthreads();
  u32 count = 0;
  for (int warp = 0; warp < kWarps; ++warp) {
    all.within_span[((first_tile + warp) * kDigits) + threadIdx.x] = count;
    count += counts[(warp * kDigits) + threadIdx.x];
  }
  all.counts[(threadIdx.x * all.spans) + blockIdx.x] = count;
}
