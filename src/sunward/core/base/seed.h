#pragma once

#include <string_view>

namespace sunward {

/// The input from which a model draws its random numbers: one i64, after all the other inputs.
constexpr std::string_view kSeedName = "sunward.seed";

}  // namespace sunward
