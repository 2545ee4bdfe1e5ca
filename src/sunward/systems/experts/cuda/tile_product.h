// One tile of a matrix product, by one block of a GPU: on tensor cores for 16-bit types, and in
// plain fp32 otherwise. "shape.h" gives the stored type T.
#pragma once

#include "arguments.h"
#include "shape.h"

namespace sunward::experts {

constexpr int kWarp = 32;
constexpr int kChunk = 16 / sizeof(T);  // The elements that one copy moves.
constexpr int kStepDepth = 8 * kChunk;

FUNCTION int thread() { return threadIdx.x; }
FUNCTION int lane() { return threadIdx.x % kWarp; }
FUNCTION int warp() { return threadIdx.x / kWarp; }

// Shared memory has rows of eight chunks. A chunk's place is mixed with its row's number, so that a
// column lies in all banks. Hopper's tensor cores expect the same.
FUNCTION int swizzled(int row, int at) { return (row * kStepDepth) + (at ^ (row % 8 * kChunk)); }

// The kTileLines lines of one side of a product, each as long as its depth. In memory a row is a
// line, or with `Transposed` a place along the depth. `row(r)` is where a row starts, and
// `column(c)` how far into it an element lies. Outside the matrix, which counts as zeros, they give
// null and -1.
template <bool Transposed, class Row, class Column>
struct Operand {
  static constexpr bool kIsTransposed = Transposed;
  static constexpr int kAcross = (Transposed ? kTileLines : kStepDepth) / kChunk;  // In threads.
  static constexpr int kRowsApart = kBlockThreads / kAcross;
  static constexpr int kCopies = kTileLines * kStepDepth / kChunk / kBlockThreads;  // By each.

  Row row;
  Column column;
  const T* own_rows[kCopies];  // Lines stay the same at every step, so they are found once.

  FUNCTION int own_row(int copy) { return (thread() / kAcross) + (copy * kRowsApart); }

  // A transposed stage lies in square strips.
  FUNCTION int offset_of(int line, int depth) {
    if (!Transposed) return swizzled(line, depth);
    return (line / kStepDepth * kStepDepth * kStepDepth) + swizzled(depth, line % kStepDepth);
  }

  // Starts to copy the step that begins at this depth. `somewhere` is any address on the GPU.
  __device__ void load(T* stage, long depth, const void* somewhere) {
    if (Transposed || depth == 0) {
#pragma unroll
      for (int i = 0; i < kCopies; ++i) own_rows[i] = row(depth + own_row(i));
    }
    const int across = thread() % kAcross * kChunk;
    const long start = Transposed ? across : depth + across;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      T* const to =
          stage + (Transposed ? offset_of(across, own_row(i)) : offset_of(own_row(i), across));
      if constexpr (kIsAligned) {
        const bool is_inside = own_rows[i] != nullptr && column(start) >= 0;
        copy_async<16>(to, is_inside ? own_rows[i] + column(start) : somewhere, is_inside);
      } else {
        for (int at = 0; at < kChunk; ++at) {
          const long offset = column(start + at);
          to[at] = own_rows[i] != nullptr && offset >= 0 ? own_rows[i][offset] : T(0);
        }
      }
    }
  }
};

template <bool Transposed, class Row, class Column>
FUNCTION Operand<Transposed, Row, Column> operand(Row row, Column column) {
  return {row, column};
}

// A thread's part of 16 of the results that tensor cores give, each of 16 rows by 8 columns.
using Sums = f32[16][4];

}  // namespace sunward::experts

// It defines `row_of`, `column_of` and `add_step`.
#if SUNWARD_WARPGROUPS
#include "warpgroup_step.h"
#else
#include "warp_step.h"
#endif

namespace sunward::experts {

constexpr int kSumsPitch = kTileLines + 8;  // The rows that a warp writes then lie in other banks.

// Gives the sums of the first `rows` of left's lines times each of right's, as rows of kSumsPitch
// in shared memory. From there threads can read them in the order in which they write to main
// memory.
template <class Left, class Right>
FUNCTION const f32* multiply(Left left, Right right, int rows, long depth, const void* somewhere) {
  const auto left_stage = [](int step) {
    return (T*)(shared_memory() + (step % kStages * kStageBytes));
  };
  const auto right_stage = [&](int step) { return left_stage(step) + (kTileLines * kStepDepth); };
  const int steps = (depth + kStepDepth - 1) / kStepDepth;
  const auto load = [&](int step) {
    if (step < steps) {
      right.load(right_stage(step), (long)step * kStepDepth, somewhere);
      left.load(left_stage(step), (long)step * kStepDepth, somewhere);
    }
    commit_copies();
  };
  Sums sums = {};
  for (int step = 0; step < kStages - 1; ++step) load(step);
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<kStages - 2>();
    // After its barrier this step has arrived, and all have done with the stage that is next
    // filled.
    add_step<Left, Right>(sums, left_stage(step), right_stage(step), rows,
                          [&] { load(step + kStages - 1); });
  }
  __syncthreads();
  f32* const all = (f32*)shared_memory();
#pragma unroll
  for (int own = 0; own < 32; ++own) {
    const int part = own / 2, place = own % 2 * 2;
    *(::Run<f32, 2>*)(all + (row_of(part, place) * kSumsPitch) + column_of(part, place)) = {
        sums[part][place], sums[part][place + 1]};
  }
  __syncthreads();
  return all;
}

}  // namespace sunward::experts
