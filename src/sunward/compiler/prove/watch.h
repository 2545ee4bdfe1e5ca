#pragma once

#include <exception>

#include "sunward/compiler/prove/check.h"

// What the watchers of a replay share.

namespace sunward::prove {

/// Ends a replay.
struct Violation : std::exception {
  Violation(Property property, int line, std::string message, tile::Iteration iteration = {})
      : found{.property = property,
              .line = line,
              .message = std::move(message),
              .iteration = std::move(iteration)} {}

  Counterexample found;
};

/// Such as "x[2, 5]". The thread's own dimension of registers is left out.
std::string element_text(const tile::Buffer& buffer, int64_t offset, int64_t threads);

}  // namespace sunward::prove
