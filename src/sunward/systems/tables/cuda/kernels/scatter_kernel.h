// The second half of a radix sort's pass. A block orders each tile by its digit in shared memory,
// so that words with one digit leave as neighbours. Those keep their order.
#include "terms.h"

struct Shared {
  Word words[kSortTile];
  u32 rows[kSortTile];
  u32 counts[kWarps][kDigits];  // They become where each warp's words of a digit start.
  u32 moves[kDigits];           // From a place in the tile to one in the result.
  u32 scratch[kWarps];
};

FUNCTION u32 digit_of(const SortArguments& all, Word word) {
  return (u32)(word >> all.shift) & (u32)all.digit_mask;
}

// How many of the warp's words so far have this digit.
FUNCTION u32 rank_in_warp(u32 digit, u32* counts) {
  u32 peers = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool is_set = (digit & 1 << bit) != 0;
    const u32 lanes = __ballot_sync(kAllLanes, is_set);
    peers &= is_set ? lanes : ~lanes;
  }
  const u32 earlier = __popc(peers & lanes_before());
  const u32 before = earlier == 0 ? atomicAdd(counts + digit, (u32)__popc(peers)) : 0;
  return __shfl_sync(kAllLanes, before, __ffs(peers) - 1) + earlier;
}

// For the thread's digit. It gives how many words have it.
FUNCTION u32 place_digit(Shared& shared, u32 offset) {
  u32 total = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) total += shared.counts[warp][threadIdx.x];
  u32 start = sum_before(total, shared.scratch);
  shared.moves[threadIdx.x] = offset - start;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const u32 count = shared.counts[warp][threadIdx.x];
    shared.counts[warp][threadIdx.x] = start;
    start += count;
  }
  return total;
}

#define BOUNDS kThreads, 3
extern "C" __global__ void __launch_bounds__(BOUNDS) kernel_scatter(const SortArguments all) {
  Shared& shared = *(Shared*)shared_memory();
  u32* const counts = shared.counts[own_warp()];
  u32 offset = (u32)all.offsets[(threadIdx.x * all.blocks) + blockIdx.x];
  const i64 end = min((blockIdx.x + 1) * all.span, all.count);
  const int of_warp = own_warp() * kWarp * kSortItems;
  const int first = of_warp + own_lane();
#pragma unroll 1
  for (i64 start = blockIdx.x * all.span; start < end; start += kSortTile) {
    const int size = (int)min(end - start, (i64)kSortTile);
    Word words[kSortItems];
    u32 rows[kSortItems], ranks[kSortItems];
    // What lies past the end gets the last digit, and so comes after all else.
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) {
      const int item = first + (i * kWarp);
      words[i] = item < size ? ((const Word*)all.words + start)[item] : ~(Word)0;
      rows[i] = item < size && all.rows != nullptr ? (all.rows + start)[item] : (u32)start + item;
    }
    for (int digit = own_lane(); digit < kDigits; digit += kWarp) counts[digit] = 0;
    __syncwarp();
    if (of_warp < size) {
#pragma unroll
      for (int i = 0; i < kSortItems; ++i) ranks[i] = rank_in_warp(digit_of(all, words[i]), counts);
    }
    __syncthreads();
    offset += place_digit(shared, offset);
    __syncthreads();
    if (of_warp < size) {
#pragma unroll
      for (int i = 0; i < kSortItems; ++i) {
        const u32 place = counts[digit_of(all, words[i])] + ranks[i];
        shared.words[place] = words[i];
        shared.rows[place] = rows[i];
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) {
      const int place = (i * kThreads) + threadIdx.x;
      if (place >= size) break;
      const Word word = shared.words[place];
      const u32 to = shared.moves[digit_of(all, word)] + place;
      ((Word*)all.sorted_words)[to] = word;
      all.sorted_rows[to] = shared.rows[place];
    }
  }
}
