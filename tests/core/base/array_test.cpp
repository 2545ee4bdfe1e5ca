#include "sunward/array.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

double rounded(double value, DType type) { return convert({.real = value}, DType::f64, type).real; }
int64_t whole(double value, DType type) {
  return convert({.real = value}, DType::f64, type).integer;
}

TEST(DType, EveryShortFloatComesBack) {
  for (const DType type : {DType::f16, DType::bf16}) {
    for (int pattern = 0; pattern <= 0xffff; ++pattern) {
      const auto bits = static_cast<uint16_t>(pattern);
      const Scalar value = read_scalar(type, &bits, 0);
      uint16_t back = 0;
      write_scalar(type, &back, 0, value);
      ASSERT_TRUE(back == bits || std::isnan(value.real)) << name_of(type) << " " << bits;
    }
  }
}

TEST(DType, HalvesRoundToEven) {
  EXPECT_EQ(rounded(2049, DType::f16), 2048);
  EXPECT_EQ(rounded(2051, DType::f16), 2052);
  EXPECT_EQ(rounded(65519, DType::f16), 65504);
  EXPECT_EQ(rounded(65520, DType::f16), INFINITY);
}

TEST(DType, CastsToIntegersSaturate) {
  EXPECT_EQ(whole(-1.9, DType::i8), -1);
  EXPECT_EQ(whole(300, DType::i8), 127);
  EXPECT_EQ(whole(-5, DType::u8), 0);
  EXPECT_EQ(whole(NAN, DType::i32), 0);
  EXPECT_EQ(whole(-1e30, DType::i64), std::numeric_limits<int64_t>::min());
}

TEST(Array, RefusesImpossibleShapes) {
  EXPECT_EQ(element_count({3, 0, 2}), 0);
  EXPECT_THROW(element_count({-1}), InputError);
  EXPECT_THROW(element_count({kMaxElements, 2}), InputError);
  EXPECT_THROW(element_count(Dims(kMaxRank + 1, 1)), InputError);
}

TEST(Array, StartsZeroedAndAligned) {
  for (const int64_t size : {5, 1 << 20}) {
    const Array array(DType::f32, {size});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(array.data()) % 64, 0U);
    EXPECT_EQ(array.real_at(size - 1), 0);
  }
}

TEST(Integers, DivisionRoundsTheStatedWay) {
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(floor_mod(-7, 2), 1);
  EXPECT_EQ(ceil_div(-7, 2), -3);
  EXPECT_EQ(round_up(7, 4), 8);
}

}  // namespace
}  // namespace sunward
