#include "sunward/tuning/judge/fault.h"

#include <algorithm>
#include <array>

namespace sunward {
namespace {

constexpr std::array<std::string_view, 9> kStatusNames{
    "PASSED",          "INVALID_REFERENCE", "INCORRECT_SHAPE", "INCORRECT_NUMERICAL",
    "INCORRECT_DTYPE", "RUNTIME_ERROR",     "COMPILE_ERROR",   "TIMEOUT",
    "REWARD_HACK"};

}  // namespace

std::string_view name_of(Status status) { return kStatusNames.at(static_cast<size_t>(status)); }

std::optional<Status> parse_status(std::string_view name) {
  const auto* found = std::ranges::find(kStatusNames, name);
  if (found == kStatusNames.end()) return std::nullopt;
  return static_cast<Status>(found - kStatusNames.begin());
}

}  // namespace sunward
