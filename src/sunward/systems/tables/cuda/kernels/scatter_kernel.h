// The second half of a radix sort's pass. A block orders its tile by the digit in shared memory, so
// that words with one digit leave as neighbours. Those keep their order. Blocks that run together
// have neighbouring tiles, so their short runs fill whole lines before those leave the L2 cache.
#include "terms.h"

struct Shared {
  Word words[kSortTile];
  u32 rows[kSortTile];
  u32 counts[kWarps][kDigits];  // They become where each warp's words of a digit start.
  u32 moves[kDigits];           // From a place in the tile to one in the result.
  u32 scratch[kWarps];
};

FUNCTION u32 digit_of(const SortArguments& all, Word word) {
  return (u32)(word >> (u32)all.shift) & (u32)all.digit_mask;
}

// How many of the warp's words so far have this digit.
FUNCTION u32 rank_in_warp(u32 digit, u32* counts) {
  u32 peers = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const i32 on_top = digit << (31 - bit);  // As a sign it takes the fewest instructions.
    peers &= ~(__ballot_sync(kAllLanes, on_top < 0) ^ (u32)(on_top >> 31));
  }
  const u32 before = counts[digit], earlier = __popc(peers & lanes_before());
  __syncwarp();
  if (earlier == 0) counts[digit] = before + __popc(peers);
  __syncwarp();
  return before + earlier;
}

// For the thread's digit, whose first word goes to `offset`.
FUNCTION void place_digit(Shared& shared, u32 offset) {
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
}

#define BOUNDS kThreads, sizeof(Word) == 4 ? 4 : 3
extern "C" __global__ void __launch_bounds__(BOUNDS) kernel_scatter(const SortArguments all) {
  Shared& shared = *(Shared*)shared_memory();
  const i64 start = (i64)blockIdx.x * kSortTile;
  const int size = (int)min(all.count - start, (i64)kSortTile);
  const int of_warp = own_warp() * kWarp * kSortItems;
  const int first = of_warp + own_lane();
  const Word* const from = (const Word*)all.words + start + first;
  Word words[kSortItems];
  // What lies past the end gets the last digit, and so comes after all else.
#pragma unroll
  for (int i = 0; i < kSortItems; ++i)
    words[i] = first + (i * kWarp) < size ? from[i * kWarp] : ~(Word)0;
  const u32 offset = (u32)all.offsets[(threadIdx.x * all.spans) + (blockIdx.x / kWarps)] +
                     all.within_span[((i64)blockIdx.x * kDigits) + threadIdx.x];

  u32* const counts = shared.counts[own_warp()];
  for (int digit = own_lane(); digit < kDigits; digit += kWarp) counts[digit] = 0;
  __syncwarp();
  u32 ranks[kSortItems / 2] = {};  // Two to a register.
  if (of_warp < size) {
#pragma unroll
    for (int i = 0; i < kSortItems; ++i)
      ranks[i / 2] |= rank_in_warp(digit_of(all, words[i]), counts) << (i % 2 * 16);
  }
  u32 rows[kSortItems];
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    const int item = first + (i * kWarp);
    rows[i] = item < size && all.rows != nullptr ? (all.rows + start)[item] : (u32)start + item;
  }
  __syncthreads();
  place_digit(shared, offset);
  __syncthreads();
  if (of_warp < size) {
#pragma unroll
    for (int i = 0; i < kSortItems; ++i) {
      const u32 place = counts[digit_of(all, words[i])] + (u16)(ranks[i / 2] >> (i % 2 * 16));
      shared.words[place] = words[i];
      shared.rows[place] = rows[i];
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    const int place = (i * kThreads) + threadIdx.x;
    const Word word = shared.words[place];
    const u32 to = shared.moves[digit_of(all, word)] + place, row = shared.rows[place];
    if (place >= size) continue;
    ((Word*)all.sorted_words)[to] = word;
    all.sorted_rows[to] = row;
  }
}
