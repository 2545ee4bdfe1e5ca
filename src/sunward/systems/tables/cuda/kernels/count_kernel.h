// The first half of a radix sort's pass: each block counts the digits in its span of words.
#include "terms.h"

extern "C" __global__ void __launch_bounds__(kThreads) kernel_count(const SortArguments all) {
  static_assert(kDigits == kThreads, "each thread has a digit");
  u32* const counts = (u32*)shared_memory();
  for (int warp = 0; warp < kWarps; ++warp) counts[(warp * kDigits) + threadIdx.x] = 0;
  __syncthreads();
  const i64 start = blockIdx.x * all.span;
  const Word* const words = (const Word*)all.words + start;
  const u32 size = (u32)min(all.span, (long)(all.count - start));
  u32* const of_warp = counts + (own_warp() * kDigits);
  for (u32 first = threadIdx.x; first < size; first += kSortTile) {
    Word own[kSortItems];
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) own[i] = words[min(first + (i * kThreads), size - 1)];
#pragma unroll
    for (int i = 0; i < kSortItems; ++i)
      if (first + (i * kThreads) < size)
        atomicAdd(of_warp + ((u32)(own[i] >> all.shift) & (u32)all.digit_mask), 1U);
  }
  __syncthreads();
  u32 count = 0;
  for (int warp = 0; warp < kWarps; ++warp) count += counts[(warp * kDigits) + threadIdx.x];
  all.counts[(threadIdx.x * all.blocks) + blockIdx.x] = count;
}
