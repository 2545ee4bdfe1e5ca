#pragma once

#include "sunward/systems/tables/cuda/term.h"

namespace sunward::tables::gpu {

/// What a kernel does with each row.
struct RowWork {
  Memory mask;       ///< If there is one, only the rows whose bits are set are kept.
  Terms predicates;  ///< Each drops more rows, in which the later terms cannot fail.
  Terms outputs;
  std::vector<Stored> targets;  ///< Where `store` writes the first outputs.
};

/// The text of "terms.h": Values, `evaluate`, `store`, kConstants, kWords and kUnroll.
struct Source {
  std::string text;
  std::vector<uint64_t> constants;
  int unroll = 1;            ///< Rows that a thread evaluates at once, so that its loads overlap.
  int64_t bytes_in_row = 0;  ///< Read and written.
};

/// Sends the columns that it reads. Throws Lack for more than one kernel can take.
Source source_of(const RowWork& work);

}  // namespace sunward::tables::gpu
