#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "sunward/array.h"

namespace sunward {

inline bool whole_sweeps() { return std::getenv("SUNWARD_TEST_FULL") != nullptr; }

/// One in `stride`, unless sweeps are whole.
template <class T>
std::vector<T> sample_of(const std::vector<T>& all, size_t stride) {
  std::vector<T> sample;
  for (size_t i = 0; i < all.size(); i += whole_sweeps() ? 1 : stride) sample.push_back(all[i]);
  return sample;
}

/// Every element, within rounding of the largest. Integers must be equal.
inline void expect_close(const std::vector<Array>& got, const std::vector<Array>& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t output = 0; output < got.size(); ++output) {
    const Array& want = expected[output];
    ASSERT_EQ(got[output].dims(), want.dims());
    double largest = 0;
    for (int64_t i = 0; i < want.size(); ++i)
      largest = std::max(largest, std::abs(want.real_at(i)));
    const DType type = want.type();
    const double share = type == DType::f64 ? 1e-13 : type == DType::f32 ? 1e-5 : 1e-2;
    for (int64_t i = 0; i < want.size(); ++i) {
      ASSERT_NEAR(got[output].real_at(i), want.real_at(i), is_float(type) ? share * largest : 0)
          << "output " << output << ", element " << i;
    }
  }
}

}  // namespace sunward
