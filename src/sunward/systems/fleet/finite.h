// The check that every observation and every action passes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace sunward::fleet {

/// Of floats that are as wide as Bits. Only an infinity or a NaN has all the bits of its exponent.
template <class Bits, Bits kExponent>
bool are_finite(std::string_view bytes) {
  int faults = 0;
  for (size_t at = 0; at + sizeof(Bits) <= bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof(Bits));
    faults |= static_cast<int>((bits & kExponent) == kExponent);
  }
  return faults == 0;
}

/// Of IEEE floats of 2, 4 or 8 bytes, in this machine's order.
inline bool are_finite(std::string_view bytes, int width) {
  if (width == 2) return are_finite<uint16_t, 0x7c00>(bytes);
  if (width == 4) return are_finite<uint32_t, 0x7f80'0000>(bytes);
  return are_finite<uint64_t, 0x7ff0'0000'0000'0000>(bytes);
}

}  // namespace sunward::fleet
