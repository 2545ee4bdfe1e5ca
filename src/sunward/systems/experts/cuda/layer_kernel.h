// One pass of a layer of experts, as call.h describes it, in one persistent launch.
//
// The pass is a list of tasks in phases. Each block takes the next ticket until none is left, and
// begins a task when those of all earlier phases have finished. A block waits only for tickets that
// running blocks hold, so it does not matter how many of them fit on the GPU at once.
//
// "shape.h" gives the sizes, the stored type T with `widen` and `narrow`, and the pass.
#include "prelude.h"
// Its types come first.
#include "tile_product.h"

using namespace sunward::experts;

constexpr long kSumsLength = 3 * kInner;  // A row has the gate's, the up's and the hidden values.

FUNCTION long tiles_of(long length, long each) { return (length + each - 1) / each; }

// As in activation.cpp.
FUNCTION f32 sigmoid(f32 x) { return 1 / (1 + expf(-x)); }
FUNCTION f32 normal_below(f32 x) { return 0.5F * erfcf(-0.70710678F * x); }
FUNCTION f32 tanh_gelu_argument(f32 x) { return 1.59576912F * (x + (0.044715F * x * x * x)); }

FUNCTION f32 activated(f32 x) {
  if (kActivation == silu) return x * sigmoid(x);
  if (kActivation == gelu) return x * normal_below(x);
  if (kActivation == tanh_gelu) return x * sigmoid(tanh_gelu_argument(x));
  return x < 0 ? 0 : x;
}

FUNCTION f32 slope_at(f32 x) {
  if (kActivation == silu) return sigmoid(x) * (1 + (x * sigmoid(-x)));
  if (kActivation == gelu) return normal_below(x) + (0.39894228F * x * expf(-0.5F * x * x));
  if (kActivation == relu) return x > 0 ? 1 : x != x ? x : 0;
  const f32 argument = tanh_gelu_argument(x);
  const f32 its_slope = 1.59576912F * (1 + (3 * 0.044715F * x * x));
  return sigmoid(argument) * (1 + (x * sigmoid(-argument) * its_slope));
}

// The sum of all threads' values. `before` gets that of the earlier threads'.
FUNCTION long sum_over_block(long own, long* before = nullptr) {
  long* const all = (long*)shared_memory();
  long in_warp = 0;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const long other = exchange(own, distance);
    if ((lane() & distance) != 0) in_warp += other;
    own += other;
  }
  __syncthreads();
  if (lane() == 0) all[warp()] = own;
  __syncthreads();
  long sum = 0;
  for (int other = 0; other < kBlockThreads / kWarp; ++other) {
    if (before != nullptr && other == warp()) *before = sum + in_warp;
    sum += all[other];
  }
  return sum;
}

// Calls `visit(place, expert)` for the thread's share of the choices, with many loads under way.
template <class Visit>
FUNCTION void each_choice(const Call& call, Visit visit) {
  constexpr int kAtOnce = 16;
  const long count = call.tokens * call.choices;
  for (long first = thread(); first < count; first += kAtOnce * kBlockThreads) {
    u64 experts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const long at = first + (i * kBlockThreads);
      experts[i] = at < count ? call.chosen[at] : -1;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) visit(first + (i * kBlockThreads), experts[i]);
  }
}

// Lists the choices of one expert. Their order is the same on every run.
FUNCTION Job sort_choices(const Arguments& all, long expert) {
  const Call& call = all.call;
  long earlier = 0;
  long own = 0;
  each_choice(call, [&](long, u64 chosen) {
    earlier += chosen < (u64)expert;
    own += chosen == (u64)expert;
  });
  long before = 0;
  const long first = sum_over_block(earlier);
  const long rows = sum_over_block(own, &before);
  if (own > 0) {
    each_choice(call, [&](long at, u64 chosen) {
      if (chosen == (u64)expert) all.order[first + before++] = at;
    });
  }
  const auto own_of = [&](const void* stack, long length) {
    return stack == nullptr ? nullptr : (T*)stack + (expert * length * kWidth);
  };
  return {{expert, first, rows},
          own_of(call.gate_up, 2 * kInner),
          own_of(call.down, kInner),
          own_of(call.gate_up_gradient, 2 * kInner),
          own_of(call.down_gradient, kInner)};
}

// The tiles' order changes from run to run, and no result depends on it.
FUNCTION void list_tiles(const Arguments& all, long which) {
  const Job job = all.call.experts > 0 ? sort_choices(all, which) : all.jobs[which];
  if (thread() != 0) return;
  all.jobs[which] = job;
  const long count = tiles_of(job.run.rows, kTileLines);
  RowTile* tile = all.tiles + atomicAdd(&all.progress->tiles, (u64)count);
  for (long at = 0; at < job.run.rows; at += kTileLines)
    *tile++ = {which, job.run.first + at, min((long)kTileLines, job.run.rows - at)};
}

// Where a row of the jobs has its result, and its input.
FUNCTION long target_of(const Arguments& all, long row) {
  return all.call.chosen != nullptr ? all.order[row] : all.call.places[row];
}
FUNCTION long source_of(const Arguments& all, long row) {
  return target_of(all, row) / (all.call.chosen != nullptr ? all.call.choices : 1);
}

// These give an operand's rows, from `first` on, and its columns.
FUNCTION auto inputs_of(const Arguments& all, const void* x, long first, long rows) {
  return [=, &all](long m) {
    return m < rows ? (const T*)x + (source_of(all, first + m) * kWidth) : nullptr;
  };
}
FUNCTION auto sums_of(const void* sums, long first, long rows) {
  return [=](long m) { return m < rows ? (const T*)sums + ((first + m) * kSumsLength) : nullptr; };
}
template <class Index>
FUNCTION auto rows_of(const void* matrix, Index index, long length) {
  return [=](long r) { return index(r) >= 0 ? (const T*)matrix + (index(r) * length) : nullptr; };
}
FUNCTION auto span_of(long start, long end) {
  return [=](long at) { return start + at < end ? start + at : -1; };
}

// A matrix that a product reads along its rows in memory, or with `Across` from one to the next.
template <bool Across, class Line>
FUNCTION auto weights_of(const void* matrix, long lines, long depth, Line line) {
  if constexpr (Across)
    return operand<true>(rows_of(matrix, span_of(0, depth), lines), line);
  else
    return operand<false>(rows_of(matrix, line, depth), span_of(0, depth));
}

// Neighbouring elements of a row, of which `left` remain from there on.
using Chunk = ::Run<T, kChunk>;
using Floats = ::Run<f32, kChunk>;
FUNCTION Chunk read_chunk(const T* from, long left) {
  if constexpr (kIsAligned) return *(const Chunk*)from;
  Chunk chunk{};
#pragma unroll
  for (int i = 0; i < kChunk; ++i) chunk.at[i] = i < left ? from[i] : T(0);
  return chunk;
}
template <class Value>
FUNCTION Chunk write_chunk(T* to, long left, Value value) {
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    chunk.at[i] = narrow(value(i));
    if (!kIsAligned && i < left) to[i] = chunk.at[i];
  }
  if constexpr (kIsAligned) *(Chunk*)to = chunk;
  return chunk;
}

// Calls `use(m, n, sums)` for each chunk of a tile's first `Columns`, which are the matrix's from
// `start` on, as far as `end`.
template <int Columns = kTileLines, class Use>
FUNCTION void each_chunk(const f32* sums, int rows, long start, long end, Use use) {
  constexpr int kAcross = Columns / kChunk;
  const int n = thread() % kAcross * kChunk;
  if (start + n >= end) return;
#pragma unroll 2
  for (int m = thread() / kAcross; m < rows; m += kBlockThreads / kAcross)
    use(m, start + n, (const Floats*)(sums + (m * kSumsPitch) + n));
}

// Half of the tile's columns are the gate's, and the others the same channels of the up's.
FUNCTION void gate_and_up(const Arguments& all, RowTile tile, long part) {
  constexpr int kHalf = kTileLines / 2;
  const void* const matrix = all.jobs[tile.job].gate_up;
  if (matrix == nullptr) return;
  const auto line = [=](long n) {
    const long channel = (part * kHalf) + (n % kHalf);
    return channel < kInner ? channel + (n / kHalf * kInner) : -1;
  };
  const f32* const sums = multiply(
      operand<false>(inputs_of(all, all.call.x, tile.first, tile.rows), span_of(0, kWidth)),
      weights_of<kIsTransposed>(matrix, 2 * kInner, kWidth, line), tile.rows, kWidth, matrix);
  each_chunk<kHalf>(
      sums, tile.rows, part * kHalf, kInner, [&](int m, long channel, const Floats* own) {
        T* const to = (T*)all.call.sums + ((tile.first + m) * kSumsLength) + channel;
        const long left = kInner - channel;
        const auto gates = own[0], ups = own[kHalf / kChunk];
        const Chunk gate = write_chunk(to, left, [&](int i) { return gates.at[i]; });
        const Chunk up = write_chunk(to + kInner, left, [&](int i) { return ups.at[i]; });
        write_chunk(to + (2 * kInner), left,
                    [&](int i) { return activated(widen(gate.at[i])) * widen(up.at[i]); });
      });
}

// Writes a tile's sums as they are. `row(m)` is where a row of the matrix starts.
template <class Row>
FUNCTION void write_tile(const f32* sums, int rows, long start, long end, Row row) {
  each_chunk(sums, rows, start, end, [&](int m, long n, const Floats* own) {
    write_chunk(row(m) + n, end - n, [values = *own](int i) { return values.at[i]; });
  });
}

// A product from the columns `start` to `end` of the rows' sums, to a row of kWidth at each target.
template <bool Across>
FUNCTION void project(const Arguments& all, RowTile tile, long part, const void* kept, long start,
                      long end, const void* matrix, void* to) {
  if (matrix == nullptr) return;
  const long first = part * kTileLines;
  const f32* const sums =
      multiply(operand<false>(sums_of(kept, tile.first, tile.rows), span_of(start, end)),
               weights_of<Across>(matrix, kWidth, end - start, span_of(first, kWidth)), tile.rows,
               end - start, matrix);
  write_tile(sums, tile.rows, first, kWidth,
             [&](int m) { return (T*)to + (target_of(all, tile.first + m) * kWidth); });
}

FUNCTION void sums_gradient(const Arguments& all, RowTile tile, long part) {
  const Call& call = all.call;
  const void* const matrix = all.jobs[tile.job].down;
  const long first = part * kTileLines;
  const f32* const sums = multiply(
      operand<false>(inputs_of(all, call.gradient, tile.first, tile.rows), span_of(0, kWidth)),
      weights_of<!kIsTransposed>(matrix, kInner, kWidth, span_of(first, kInner)), tile.rows, kWidth,
      matrix);
  each_chunk(sums, tile.rows, first, kInner, [&](int m, long channel, const Floats* own) {
    const long row = tile.first + m, left = kInner - channel;
    const f32 share = call.chosen != nullptr ? call.shares[all.order[row]] : 1;
    const T* const kept = (const T*)call.sums + (row * kSumsLength) + channel;
    T* const to = (T*)all.of_sums + (row * kSumsLength) + channel;
    const Chunk gate = read_chunk(kept, left), up = read_chunk(kept + kInner, left);
    const Chunk hidden = read_chunk(kept + (2 * kInner), left);
    const auto sum = *own;
    write_chunk(to, left, [&](int i) {
      return share * sum.at[i] * widen(up.at[i]) * slope_at(widen(gate.at[i]));
    });
    write_chunk(to + kInner, left,
                [&](int i) { return share * sum.at[i] * activated(widen(gate.at[i])); });
    write_chunk(to + (2 * kInner), left, [&](int i) { return share * widen(hidden.at[i]); });
  });
}

// One tile of to[height, length] = sum(row) left[row, height] * right[row, length]. Each side is a
// function for its rows, with the column that it starts from.
template <class Left, class Right>
FUNCTION void outer_product(void* to, long part, long rows, Left left, long top, long height,
                            Right right, long start, long length) {
  const long first_line = part / tiles_of(length, kTileLines) * kTileLines;
  const long first = part % tiles_of(length, kTileLines) * kTileLines;
  if (to == nullptr) return;
  const int lines = min(height - first_line, (long)kTileLines);
  const f32* const sums =
      multiply(operand<true>(left, span_of(top + first_line, top + height)),
               operand<true>(right, span_of(start + first, start + length)), lines, rows, to);
  write_tile(sums, lines, first, length,
             [&](int m) { return (T*)to + ((first_line + m) * length); });
}

// Of a matrix that joins kWidth values of `wide` to `channels` of `of_sums`.
FUNCTION long gradient_tiles(long channels) {
  return tiles_of(kWidth, kTileLines) * tiles_of(channels, kTileLines);
}
template <bool IsWideFirst>
FUNCTION void matrix_gradient(const Arguments& all, long task, void* Job::* to, const void* wide,
                              long start, long channels) {
  const long parts = gradient_tiles(channels);
  const Job& job = all.jobs[task / parts];
  const long rows = job.run.rows;
  const auto inputs = inputs_of(all, wide, job.run.first, rows);
  const auto sums = sums_of(all.of_sums, job.run.first, rows);
  if constexpr (IsWideFirst)
    outer_product(job.*to, task % parts, rows, inputs, 0, kWidth, sums, start, channels);
  else
    outer_product(job.*to, task % parts, rows, sums, start, channels, inputs, 0, kWidth);
}

// A choice of an expert that does not exist has no row, and makes its token NaN.
FUNCTION f32 unless_stray(const Call& call, long row, f32 value) {
  return call.chosen != nullptr && (u64)call.chosen[row] >= (u64)call.experts ? F32_NAN : value;
}
FUNCTION Chunk chunk_of_row(const void* rows, long row, long n) {
  return read_chunk((const T*)rows + (row * kWidth) + n, kWidth - n);
}

FUNCTION void combine(const Call& call, long token, const void* rows, const f32* shares, void* to) {
  for (long n = thread() * kChunk; n < kWidth; n += kBlockThreads * kChunk) {
    f32 sums[kChunk] = {};
#pragma unroll 4
    for (long row = token * call.choices; row < (token + 1) * call.choices; ++row) {
      const f32 share = unless_stray(call, row, shares != nullptr ? shares[row] : 1.0F);
      const Chunk own = chunk_of_row(rows, row, n);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sums[i] = fused(share, widen(own.at[i]), sums[i]);
    }
    write_chunk((T*)to + (token * kWidth) + n, kWidth - n, [&](int i) { return sums[i]; });
  }
}

// A warp takes a choice.
FUNCTION void weigh(const Call& call, long token) {
  for (long choice = warp(); choice < call.choices; choice += kBlockThreads / kWarp) {
    const long row = (token * call.choices) + choice;
    f32 sum = 0;
#pragma unroll 4
    for (long n = lane() * kChunk; n < kWidth; n += kWarp * kChunk) {
      const Chunk result = chunk_of_row(call.results, row, n);
      const Chunk gradient = chunk_of_row(call.gradient, token, n);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sum = fused(widen(result.at[i]), widen(gradient.at[i]), sum);
    }
    for (int distance = kWarp / 2; distance > 0; distance /= 2) sum += exchange(sum, distance);
    if (lane() == 0) call.share_gradients[row] = unless_stray(call, row, sum);
  }
}

// A block's place in the list of tasks, which all blocks go through alike.
class Tasks {
 public:
  __device__ explicit Tasks(Progress* progress) : progress_(progress) { take_ticket(); }

  // The list goes on with `task(i)` for each i below `count`.
  template <class Task>
  __device__ void add(long count, Task task) {
    for (; ticket_ < end_ + count; take_ticket()) {
      await_earlier_phases();
      task(ticket_ - end_);
      __syncthreads();
      ++unreported_;
    }
    end_ += count;
  }

  // The block has no further task in it. A fence for each task would empty its cache of indices.
  __device__ void end_phase() {
    if (thread() == 0 && unreported_ > 0) {
      __threadfence();
      atomicAdd(&progress_->finished, (u64)unreported_);
    }
    unreported_ = 0;
    phase_start_ = end_;
  }

  // No later task can finish first, so the count says that just those have.
  __device__ void await_earlier_phases() {
    if (thread() == 0 && awaited_ < phase_start_) {
      while ((long)*(volatile u64*)&progress_->finished < phase_start_) continue;
      __threadfence();
    }
    awaited_ = phase_start_;
    __syncthreads();
  }

 private:
  __device__ void take_ticket() {
    long* const told = (long*)(shared_memory() + (kStages * kStageBytes));
    if (thread() == 0) *told = (long)atomicAdd(&progress_->tickets, 1ULL);
    __syncthreads();
    ticket_ = *told;
  }

  Progress* progress_;
  long ticket_ = 0;
  long end_ = 0;
  long phase_start_ = 0;
  long awaited_ = 0;
  int unreported_ = 0;
};

// Adds `task(tile, part)` for each of the `parts` of each tile of rows.
template <class Task>
FUNCTION void add_for_tiles(Tasks& tasks, const Arguments& all, long parts, Task task) {
  const long tiles = (long)*(volatile u64*)&all.progress->tiles;
  tasks.add(tiles * parts, [&](long i) { task(all.tiles[i / parts], i % parts); });
}

// Adds `task(token)` for each of so many. A ticket costs about as much as one token's work.
template <class Task>
FUNCTION void add_for_tokens(Tasks& tasks, long tokens, Task task) {
  const long each = 1 + (tokens / 1024);
  tasks.add(tiles_of(tokens, each), [&](long i) {
    for (long token = i * each; token < min((i + 1) * each, tokens); ++token) task(token);
  });
}

FUNCTION void forward(Tasks& tasks, const Arguments& all) {
  const Call& call = all.call;
  add_for_tiles(tasks, all, tiles_of(kInner, kTileLines / 2),
                [&](RowTile tile, long part) { gate_and_up(all, tile, part); });
  tasks.end_phase();
  add_for_tiles(tasks, all, tiles_of(kWidth, kTileLines), [&](RowTile tile, long part) {
    project<kIsTransposed>(all, tile, part, call.sums, 2 * kInner, 3 * kInner,
                           all.jobs[tile.job].down, call.results);
  });
  tasks.end_phase();
  add_for_tokens(tasks, call.y != nullptr ? call.tokens : 0,
                 [&](long token) { combine(call, token, call.results, call.shares, call.y); });
}

FUNCTION void backward(Tasks& tasks, const Arguments& all) {
  const Call& call = all.call;
  add_for_tiles(tasks, all, tiles_of(kInner, kTileLines),
                [&](RowTile tile, long part) { sums_gradient(all, tile, part); });
  tasks.end_phase();
  // These are the longest tasks, so they come first.
  const long trained =
      all.job_count > 0 && all.jobs[0].down_gradient != nullptr ? all.job_count : 0;
  tasks.add(trained * gradient_tiles(2 * kInner), [&](long i) {
    matrix_gradient<kIsTransposed>(all, i, &Job::gate_up_gradient, call.x, 0, 2 * kInner);
  });
  tasks.add(trained * gradient_tiles(kInner), [&](long i) {
    matrix_gradient<!kIsTransposed>(all, i, &Job::down_gradient, call.gradient, 2 * kInner, kInner);
  });
  add_for_tiles(tasks, all, tiles_of(kWidth, kTileLines), [&](RowTile tile, long part) {
    project<!kIsTransposed>(all, tile, part, all.of_sums, 0, 2 * kInner, all.jobs[tile.job].gate_up,
                            call.row_gradients);
  });
  tasks.end_phase();
  add_for_tokens(tasks, call.x_gradient != nullptr ? call.tokens : 0, [&](long token) {
    combine(call, token, call.row_gradients, nullptr, call.x_gradient);
  });
  add_for_tokens(tasks, call.share_gradients != nullptr ? call.tokens : 0,
                 [&](long token) { weigh(call, token); });
}

extern "C" __global__ void __launch_bounds__(kBlockThreads,
                                             sizeof(T) == 2 ? kBlocksOnAMultiprocessor : 1)
    kernel_experts(const Arguments all) {
  Tasks tasks(all.progress);
  tasks.add(all.job_count, [&](long job) { list_tiles(all, job); });
  tasks.end_phase();
  tasks.await_earlier_phases();  // The rest of the list depends on the count of tiles.
  if constexpr (kIsBackward)
    backward(tasks, all);
  else
    forward(tasks, all);
}
