#pragma once

#include "sunward/systems/tables/cuda/stream.h"

namespace sunward::tables::gpu {

/// Two columns.
struct SortedWords {
  TermPtr words;
  TermPtr rows;  ///< Where each came from, as a uint32.
};

/// A stable radix sort of words that have only so many bits. `rows` is a column to carry in place
/// of the words' own numbers.
SortedWords sort_words(Context& context, int64_t count, const TermPtr& words, int bits,
                       const TermPtr& rows = nullptr);

Stream sort_stream(Context& context, const Stream& input, const Sort& how);

}  // namespace sunward::tables::gpu
