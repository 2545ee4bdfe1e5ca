#pragma once

#include <string>
#include <string_view>

// A model that is only counted may have operators that Sunward lacks. Each of their results is a
// stand-in: a map that reads one element of every operand, so that the work before it is still
// needed, and an input of its own, so that nothing takes its values for known.

namespace sunward {

/// The name of that input, which is the graph's last.
constexpr std::string_view kStandInSource = "(left out)";

/// An operator that a bound does not count. All three are a user's text.
struct LeftOut {
  std::string layer;
  std::string operation;
  std::string reason;
};

}  // namespace sunward
