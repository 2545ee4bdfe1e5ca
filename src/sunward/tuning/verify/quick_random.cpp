#include "sunward/tuning/verify/quick_random.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace sunward {
namespace {

constexpr size_t kLanes = 4;
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using SignedBits = int32_t __attribute__((vector_size(4 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));

/// Blackman and Vigna's xoshiro128+, in each lane. It needs no multiplication.
class LaneGenerator {
 public:
  explicit LaneGenerator(uint64_t seed) {
    for (size_t i = 0; i < state_.size() * kLanes; ++i)
      state_[i / kLanes][i % kLanes] = static_cast<uint32_t>(scrambled(seed, i));
  }

  Bits next() {
    auto& [a, b, c, d] = state_;
    const Bits result = a + d;
    const Bits shifted = b << 9;
    c ^= a, d ^= b, b ^= c, a ^= d, c ^= shifted;
    d = (d << 11) | (d >> 21);
    return result;
  }

 private:
  std::array<Bits, 4> state_{};
};

Floats signed_value(Bits bits) {
  return __builtin_convertvector(__builtin_convertvector(bits, SignedBits), Floats);
}

}  // namespace

uint64_t scrambled(uint64_t seed, uint64_t place) {  // SplitMix64.
  uint64_t bits = seed + (place * 0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

void fill_bell_shaped(std::span<float> values, float deviation, uint64_t seed) {
  LaneGenerator generator(seed);
  const auto next = [&] {
    const Bits halves = generator.next();
    return (signed_value(halves) + signed_value(halves << 16) + signed_value(generator.next())) *
           (deviation * 0x1p-31F);
  };
  size_t done = 0;
  for (; done + kLanes <= values.size(); done += kLanes) {
    const Floats whole = next();
    std::memcpy(&values[done], &whole, sizeof whole);
  }
  for (; done < values.size(); ++done) values[done] = next()[0];
}

}  // namespace sunward
