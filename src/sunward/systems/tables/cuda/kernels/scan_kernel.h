// Running sums of a tile, or only its total.
#include "block.h"

// A gap after each thread's items keeps the threads in different banks.
FUNCTION int padded(int item) { return item + (item / kScanItems); }

extern "C" __global__ void __launch_bounds__(kThreads) kernel_scan(const ScanArguments all) {
  i64* const items = (i64*)shared_memory();
  const i64 first = (i64)blockIdx.x * kScanTile;
#pragma unroll
  for (int i = 0; i < kScanItems; ++i) {
    const int item = (i * kThreads) + threadIdx.x;
    items[padded(item)] = first + item >= all.count ? 0
                          : all.are_wide            ? ((const i64*)all.values)[first + item]
                                                    : ((const u32*)all.values)[first + item];
  }
  __syncthreads();
  i64* const own = items + padded(threadIdx.x * kScanItems);
  i64 total = 0;
#pragma unroll
  for (int i = 0; i < kScanItems; ++i) total += own[i];
  i64 sum = sum_before(total, items + padded(kScanTile));
  if (all.offsets == nullptr) {
    if (threadIdx.x == kThreads - 1) all.totals[blockIdx.x] = sum + total;
    return;
  }
  if (all.starts != nullptr) sum += all.starts[blockIdx.x];
#pragma unroll
  for (int i = 0; i < kScanItems; ++i) {
    const i64 item = own[i];
    own[i] = sum;
    sum += item;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kScanItems; ++i) {
    const int item = (i * kThreads) + threadIdx.x;
    if (first + item <= all.count) all.offsets[first + item] = items[padded(item)];
  }
}
