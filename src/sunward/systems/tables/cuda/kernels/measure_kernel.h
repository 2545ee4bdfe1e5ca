// Measures the first kMeasured words. If there is one more, it is a hash, and goes in a sketch.
#include "terms.h"

struct Arguments {
  Pass pass;
  MeasureArguments own;
  u64 constants[kConstants];
};

FUNCTION void merge_measure(u64* into, int measure, u64 value) {
  measure < kOnes ? raise_to(into, value) : set_bits(into, value);
}

FUNCTION void add_word(u64* measures, u64 word, bool is_valid) {
  if (!is_valid) {
    measures[kHasNulls] = 1;
    return;
  }
  if (word > measures[kHighest]) measures[kHighest] = word;
  if (~word > measures[kInvertedLowest]) measures[kInvertedLowest] = ~word;
  measures[kOnes] |= word;
  measures[kZeros] |= ~word;
}

extern "C" __global__ void __launch_bounds__(kThreads) kernel_measure(const Arguments all) {
  constexpr int kSketchWords = kRegisters / 2, kAll = kMeasured * kMeasures;
  u32* const registers = (u32*)shared_memory();
  u64* const of_block = (u64*)shared_memory() + kSketchWords;
  for (int i = threadIdx.x; i < kSketchWords + kAll; i += kThreads) ((u64*)registers)[i] = 0;
  __syncthreads();

  u64 measures[kAll] = {};
  u32 status = 0;
#pragma unroll 1
  for (i64 first = ((i64)blockIdx.x * kThreads * kUnroll) + threadIdx.x; first < all.pass.rows;
       first += all.pass.blocks * kThreads * kUnroll) {
    Values values[kUnroll];
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const i64 row = first + (i * kThreads);
      values[i] = evaluate(all.constants, row, row < all.pass.rows);
    }
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      status |= values[i].status;
      if (!values[i].keeps) continue;
#pragma unroll
      for (int k = 0; k < kMeasured; ++k)
        add_word(measures + (k * kMeasures), values[i].words[k], values[i].valid[k]);
      const u64 hash = values[i].words[kWords - 1];
      if (kWords > kMeasured)
        raise_to(registers + (hash % kRegisters), (u32)__clzll(hash | (kRegisters - 1)) + 1);
    }
  }
  set_bits(all.pass.status, status);

#pragma unroll
  for (int i = 0; i < kAll; ++i) merge_measure(of_block + i, i % kMeasures, measures[i]);
  __syncthreads();
  for (int i = threadIdx.x; i < kRegisters; i += kThreads)
    raise_to((u32*)all.own.results + i, registers[i]);
  for (int i = threadIdx.x; i < kAll; i += kThreads)
    merge_measure(all.own.results + kSketchWords + i, i % kMeasures, of_block[i]);
}
