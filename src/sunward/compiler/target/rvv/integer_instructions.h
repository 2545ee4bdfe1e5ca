#pragma once

#include <cstdint>
#include <string_view>

// The meaning of RV64's integer instructions and their usual aliases, with those of M, Zba, Zbb and
// Zbs that address arithmetic uses. Each function gives null for any other name.

namespace sunward::rvv {

using IntegerFunction = int64_t (*)(int64_t a, int64_t b);

/// `b` is a second register, an immediate, or 0 if there is neither.
IntegerFunction find_arithmetic(std::string_view mnemonic);
/// Whether the branch is taken.
IntegerFunction find_comparison(std::string_view mnemonic);
/// How a load widens `a`.
IntegerFunction find_extension(std::string_view load_mnemonic);

}  // namespace sunward::rvv
