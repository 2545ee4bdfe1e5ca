#pragma once

#include <string>

#include "sunward/core/base/files.h"

namespace sunward {

inline std::string lower_case(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return text;
}

/// With its dot, in lower case.
inline std::string ending_of(const Path& file) { return lower_case(file.extension()); }

}  // namespace sunward
