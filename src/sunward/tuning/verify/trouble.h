#pragma once

#include <array>
#include <span>
#include <string_view>

#include "sunward/array.h"

// The inputs on which compilers and kernels tend to go wrong. The check of each kernel, the
// comparison with a framework and the contest all get them from here.

namespace sunward {

/// In the order of their worth, for a check that cannot afford all.
enum class Trouble : uint8_t {
  ordinary,
  huge_value,
  zero_regions,
  nan_value,
  mixed_scales,
  flat_regions,
  ties,
  infinite_value,
  ascending,
  large,
  small,
  constant,
  smooth,
  descending,
};
constexpr int kTroubleCount = static_cast<int>(Trouble::descending) + 1;

/// It completes "on inputs with ...".
std::string_view name_of(Trouble trouble);

/// Whether it changes a single element, which most of the outputs should then not notice.
constexpr bool is_outlier(Trouble trouble) {
  return trouble == Trouble::huge_value || trouble == Trouble::nan_value ||
         trouble == Trouble::infinite_value;
}

/// Changes ordinary values in place. Floats that were never negative stay so. Other types only get
/// values that they already have. With `half_range`, scales are kept to what fp16 can hold.
void make_troublesome(std::span<const Array> arrays, Trouble trouble, uint64_t seed,
                      bool half_range = false);

/// A copy in which a large finite value of this sign stands for each NaN or infinity.
Array with_finite_outliers(const Array& array, double sign);

}  // namespace sunward
