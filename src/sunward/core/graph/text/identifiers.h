#pragma once

#include <string>
#include <string_view>

#include "sunward/core/graph/graph.h"

namespace sunward::syntax {

/// The identifier of a tensor that has no name, or one that cannot be an identifier.
inline std::string numbered_identifier(TensorId id) { return "t" + std::to_string(id); }

inline bool is_numbered_identifier(std::string_view text) {
  return text.size() > 1 && text[0] == 't' &&
         text.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

}  // namespace sunward::syntax
