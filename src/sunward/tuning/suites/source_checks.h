#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sunward::suites {

/// What a reader of a solution should look at twice. It never decides a verdict.
std::vector<std::string> source_warnings(std::string_view source);

}  // namespace sunward::suites
