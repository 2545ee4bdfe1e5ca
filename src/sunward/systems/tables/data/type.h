#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "sunward/tables.h"

namespace sunward::tables {

using Wide = __int128;
using UnsignedWide = unsigned __int128;

enum class TypeId : uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  decimal,
  float32,
  float64,
  text
};

/// Of a value in Arrow's layout.
int bits_of(TypeId id);

/// A column's type. Dates, times and durations are integers whose format says what they count.
struct Type {
  /// From a format of Arrow's C data interface, such as "l", "d:15,2" or "tdD".
  explicit Type(std::string_view arrow_format);

  bool is_integer() const { return id >= TypeId::int8 && id <= TypeId::uint64; }
  bool is_exact() const { return is_integer() || id == TypeId::decimal; }
  bool is_float() const { return id == TypeId::float32 || id == TypeId::float64; }
  /// Whether some of its values do not fit an int64_t.
  bool may_be_wide() const { return id == TypeId::decimal || id == TypeId::uint64; }
  int bits() const { return bits_of(id); }
  /// The ends of an exact type's range. A decimal's are in units of its last digit.
  Wide lowest() const;
  Wide highest() const;

  std::string format;
  TypeId id = TypeId::int64;
  int precision = 0;
  int scale = 0;
};

constexpr int kMostDigits = 38;
/// For exponents from 0 to kMostDigits.
Wide power_of_ten(int exponent);

inline uint64_t word_at(const char* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, 8);
  return word;
}

/// Most strings are too short to be worth a call of memcmp.
inline bool same_bytes(const char* a, const char* b, size_t size) {
  if (size > 64) return std::memcmp(a, b, size) == 0;
  uint64_t differences = size >= 8 ? word_at(a + size - 8) ^ word_at(b + size - 8) : 0;
  for (size_t at = 0; at + 8 < size; at += 8) differences |= word_at(a + at) ^ word_at(b + at);
  for (size_t at = 0; size < 8 && at < size; ++at) differences |= a[at] != b[at];
  return differences == 0;
}

/// A string as Arrow's views hold it, but with a pointer in place of a buffer and an offset.
struct Text {
  static constexpr uint32_t kMostInline = 12;

  /// A longer string is not copied, and must outlive the result.
  static Text of(std::string_view string) {
    const char* bytes = string.data();
    const uint64_t size = string.size();
    const auto four_at = [&](size_t at) -> uint64_t {
      uint32_t word = 0;
      std::memcpy(&word, bytes + at, 4);
      return word;
    };
    const auto byte_at = [&](size_t at) {
      return uint64_t{static_cast<uint8_t>(bytes[at])} << 8 * at;
    };
    if (size > kMostInline) return {size | four_at(0) << 32, reinterpret_cast<uintptr_t>(bytes)};
    // Loads that overlap take the place of a loop over the bytes.
    const uint64_t first = size >= 8   ? word_at(bytes)
                           : size >= 4 ? four_at(0) | four_at(size - 4) << 8 * (size - 4)
                           : size > 0  ? byte_at(0) | byte_at(size / 2) | byte_at(size - 1)
                                       : 0;
    const uint64_t rest = size > 8 ? four_at(size - 4) >> 8 * (kMostInline - size) : 0;
    return {size | first << 32, first >> 32 | rest << 32};
  }

  uint32_t size() const { return static_cast<uint32_t>(head); }
  bool is_inline() const { return size() <= kMostInline; }
  const char* data() const {
    return is_inline() ? reinterpret_cast<const char*>(this) + 4
                       : reinterpret_cast<const char*>(tail);
  }
  std::string_view view() const { return {data(), size()}; }
  void prefetch() const {
    if (is_inline()) return;
    __builtin_prefetch(data());
    __builtin_prefetch(data() + size() - 1);
  }

  bool operator==(const Text& other) const {
    if (head != other.head) return false;
    return tail == other.tail || (!is_inline() && same_bytes(data(), other.data(), size()));
  }
  bool operator<(const Text& other) const {
    const uint32_t mine = __builtin_bswap32(head >> 32);
    const uint32_t theirs = __builtin_bswap32(other.head >> 32);
    return mine != theirs ? mine < theirs : view() < other.view();
  }

  uint64_t head;  ///< The size, and then the first four bytes.
  uint64_t tail;  ///< Eight more bytes, padded with zeros, or the address of the whole string.
};

}  // namespace sunward::tables
