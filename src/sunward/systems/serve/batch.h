#pragma once

#include "sunward/systems/memory/tiered_pool.h"

namespace sunward::serve {

using memory::kPageSlots;
using memory::Page;
using memory::Token;

/// Consecutive tokens of one sequence, for one step.
struct Span {
  std::vector<Token> tokens;
  int64_t position = 0;                    ///< Of the first.
  const memory::Holding* pages = nullptr;  ///< All of the sequence's, up to the last token's.
  int64_t wanted = 0;  ///< What follows each of the last so many is to be predicted.
  // For sparse attention, as in memory::Visit.
  int64_t prompt_length = 0;
  bool is_fresh = false;
  bool needs_only_best = false;  ///< Of each prediction, the likeliest token is enough.
};

struct Scored {
  Token token = 0;
  float log_probability = 0;  ///< The model's own, before any penalty, bias or temperature.
};

struct PageCopy {
  Page to = 0;
  Page from = 0;
};

}  // namespace sunward::serve
