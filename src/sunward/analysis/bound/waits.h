#pragma once

#include <optional>
#include <vector>

#include "sunward/analysis/bound/roles.h"

namespace sunward::bound {

/// Rows of a tensor that are reduced, and then needed again with the result to make an output, as
/// in a softmax. Each must be whole somewhere at the moment that its reduction ends.
struct Wait {
  int64_t rows = 0;
  int64_t row_elements = 0;
  int64_t element_bits = 0;  ///< Of the narrowest form in which it could wait.
};

/// At most one for each tensor. `bits` has what each tensor's elements can be kept in.
std::vector<Wait> find_waits(const Roles& roles, const std::vector<int64_t>& bits);

}  // namespace sunward::bound
