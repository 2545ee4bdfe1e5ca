// Combines each row's words into those of its slot, which is the first word.
//
// A thread keeps a group in registers while its rows stay in it. A block keeps groups in shared
// memory: all of them if kAllFit, and otherwise the first to come, among which frequent keys are.
// Only the rest reach the table one by one, so skew does not queue atomics at one address.
#include "terms.h"

struct Arguments {
  Pass pass;
  AggregateArguments own;
  u64 constants[kConstants];
};

constexpr int kSums = kWords - 1;

FUNCTION u64 combined(int sum, u64 a, u64 b) {
  if (how_to_combine(sum) == kAddReal) return bits_of(as_double(a) + as_double(b));
  return how_to_combine(sum) == kAdd ? a + b : a > b ? a : b;
}

FUNCTION void combine_into(u64* place, int sum, u64 word) {
  if (word == 0) return;
  if (how_to_combine(sum) == kAddReal) atomicAdd((f64*)place, as_double(word));
  if (how_to_combine(sum) == kAdd) atomicAdd(place, word);
  if (how_to_combine(sum) == kRaise) raise_to(place, word);
}

// Shared memory adds 32 bits in one instruction, and 64 only in a loop.
FUNCTION void add_in_halves(u32* halves, u64 word) {
  if (word == 0) return;
  const u32 before = atomicAdd(halves, (u32)word);
  const u32 upper = (u32)(word >> 32) + (before + (u32)word < before);
  if (upper != 0) atomicAdd(halves + 1, upper);
}

// Shared memory is [kSums, entries], and then each entry's slot, counted from 1.
FUNCTION u64* shared_words(const AggregateArguments& own, int sum) {
  return (u64*)shared_memory() + (sum * (int)own.entries);
}

// Or -1, if others have both of the entries that this slot may take.
FUNCTION int entry_of_slot(const AggregateArguments& own, u64 slot) {
  if (kAllFit) return (int)slot << own.copy_bits | (threadIdx.x & ((1 << own.copy_bits) - 1));
  const int first = ((u32)slot * 0x9e3779b1U >> 16) & ((int)own.entries - 1);
#pragma unroll
  for (int other = 0; other < 2; ++other) {
    u64* const owner = shared_words(own, kSums) + (first ^ other);
    u64 held = *(volatile u64*)owner;
    if (held == 0) held = atomicCAS(owner, 0ULL, slot + 1);
    if (held == 0 || held == slot + 1) return first ^ other;
  }
  return -1;
}

FUNCTION void hand_over(const AggregateArguments& own, u64 slot, const u64* sums) {
  const int entry = entry_of_slot(own, slot);
#pragma unroll
  for (int sum = 0; sum < kSums; ++sum) {
    if (!kAllFit && entry < 0) {
      combine_into(own.table + (slot * own.stride) + sum, sum, sums[sum]);
    } else if (how_to_combine(sum) == kAdd) {
      add_in_halves((u32*)(shared_words(own, sum) + entry), sums[sum]);
    } else {
      combine_into(shared_words(own, sum) + entry, sum, sums[sum]);
    }
  }
}

FUNCTION void empty_shared_memory(const AggregateArguments& own) {
  for (int group = threadIdx.x; group < own.entries >> own.copy_bits; group += kThreads) {
    const u64 slot = kAllFit ? group : shared_words(own, kSums)[group] - 1;
#pragma unroll
    for (int sum = 0; sum < kSums; ++sum) {
      u64 word = 0;
#pragma unroll 1
      for (int copy = 0; copy < 1 << own.copy_bits; ++copy)
        word = combined(sum, word, shared_words(own, sum)[group << own.copy_bits | copy]);
      combine_into(own.table + (slot * own.stride) + sum, sum, word);
    }
  }
}

#define BOUNDS kThreads, kResidentBlocks
extern "C" __global__ void __launch_bounds__(BOUNDS) kernel_aggregate(const Arguments all) {
  for (int i = threadIdx.x; i < (kSums + !kAllFit) * all.own.entries; i += kThreads)
    shared_words(all.own, 0)[i] = 0;
  __syncthreads();

  u64 slot = 0, sums[kSums] = {};
  u32 status = 0;
#pragma unroll 1
  for (i64 first = (i64)blockIdx.x * kThreads * kUnroll; first < all.pass.rows;
       first += all.pass.blocks * kThreads * kUnroll) {
    Values values[kUnroll];
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const i64 row = first + (i * kThreads) + threadIdx.x;
      // Lanes leave a loop with atomics at different times, and need not rejoin unless told to.
      if (kSearches) __syncwarp();
      values[i] = evaluate(all.constants, row, row < all.pass.rows);
    }
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      status |= values[i].status;
      if (kSearches) __syncwarp();
      if (!values[i].keeps) continue;
      const bool goes_on = values[i].words[0] == slot;
      if (!goes_on) hand_over(all.own, slot, sums);
      slot = values[i].words[0];
#pragma unroll
      for (int sum = 0; sum < kSums; ++sum)
        sums[sum] = combined(sum, goes_on ? sums[sum] : 0, values[i].words[sum + 1]);
    }
  }
  hand_over(all.own, slot, sums);
  set_bits(all.pass.status, status);
  __syncthreads();
  empty_shared_memory(all.own);
}
