// The passes over rows that every operator is made of.
#pragma once

#include "sunward/systems/tables/cuda/context.h"
#include "sunward/systems/tables/cuda/source.h"

namespace sunward::tables::gpu {

/// Some of the rows from 0 to `extent`. A filter only marks them, and moves no values.
struct Rows {
  static Rows all(int64_t count) { return {count, count}; }

  int64_t extent = 0;
  int64_t count = 0;
  Memory mask;     ///< A bit for each, unless all are kept.
  Memory offsets;  ///< How many are kept before each tile of the mask.
};

struct Stream {
  Rows rows;
  Terms columns;
};

/// A kernel that evaluates terms.
struct RowKernel {
  std::string name;
  std::vector<uint64_t> arguments;   ///< Its own.
  int64_t rows_in_block = 0;         ///< Or 0 for kThreads times kUnroll.
  int blocks_on_multiprocessor = 0;  ///< If it loops over the rows.
  int64_t shared_bytes = 0;
  std::string settings;  ///< More text for "terms.h".
};
void run_kernel(Context& context, const RowKernel& kernel, const Rows& rows, const RowWork& work);

/// Those of the rows in which every predicate is true.
Rows select(Context& context, const Rows& rows, const Terms& predicates);
/// Columns with the terms' values, under the same row numbers.
Terms store(Context& context, const Rows& rows, const Terms& terms);
/// Columns with the terms' values in the kept rows alone.
Terms compact(Context& context, const Rows& rows, const Terms& terms);
/// Evaluates a term for its side effects.
void perform(Context& context, const Rows& rows, const TermPtr& effect);

/// The same with no mask. It lists the kept rows, and the columns are read through that list.
Stream without_gaps(Context& context, const Stream& stream);
/// The same if so few rows are kept that later passes should not visit the others.
Stream without_wide_gaps(Context& context, const Stream& stream);
Stream concatenate(Context& context, const std::vector<Stream>& parts);

/// The sums of none to all of the values, in 64 bits. The values have 32 unless they `are_wide`.
Memory running_sums(Context& context, const Memory& values, int64_t count, bool are_wide = false);

}  // namespace sunward::tables::gpu
