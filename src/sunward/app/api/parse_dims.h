#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/array.h"

namespace sunward {

/// Each is NAME=SIZE or NAME=MIN:MAX. Throws InputError.
std::map<std::string, Range> parse_dims(const std::vector<std::string>& flags);

}  // namespace sunward
