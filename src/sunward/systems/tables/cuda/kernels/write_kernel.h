// Stores the terms of every row in that row's place.
#include "terms.h"

struct Arguments {
  Pass pass;
  u64 constants[kConstants];
};

extern "C" __global__ void __launch_bounds__(kThreads) kernel_write(const Arguments all) {
  const i64 first = ((i64)blockIdx.x * kThreads * kUnroll) + threadIdx.x;
  Values values[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const i64 row = first + (i * kThreads);
    values[i] = evaluate(all.constants, row, row < all.pass.rows);
  }
  u32 status = 0;
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const i64 row = first + (i * kThreads);
    if (row < all.pass.rows) store(all.constants, row, values[i]);
    status |= values[i].status;
  }
  set_bits(all.pass.status, status);
}
