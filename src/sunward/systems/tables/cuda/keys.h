// Keys as words, which are packed as tightly as their measured ranges allow.
#pragma once

#include "sunward/systems/tables/cuda/stream.h"

namespace sunward::tables::gpu {

/// A uint64 with the key's order and equality. A string's has only the bytes from `first_byte` on
/// that fit.
TermPtr key_word(const TermPtr& key, int64_t first_byte = 0);

/// What the kept rows have of one word.
struct WordRange {
  /// How many codes it needs, which may be one more than 64 bits hold.
  UnsignedWide codes() const { return UnsignedWide{(high - low) >> shift} + 1 + has_nulls; }

  uint64_t low = 0;
  uint64_t high = 0;
  int shift = 0;  ///< So many low bits are the same in all.
  bool has_nulls = false;
};

struct KeyStatistics {
  std::vector<WordRange> ranges;  ///< Of each key's first word.
  std::vector<int64_t> longest;   ///< In bytes, for a string.
  int64_t distinct = 0;           ///< To about 5%.
};

/// One pass. It estimates the distinct keys if it is given their hash.
KeyStatistics measure(Context& context, const Rows& rows, const Terms& keys,
                      const TermPtr& hash = nullptr);

/// A word's part in a packed one.
struct Field {
  WordRange range;
  bool is_descending = false;
  bool has_nulls_last = false;
};

/// Several fields as the digits of one number, with the first the most significant.
class Packing {
 public:
  /// Adds a more significant field, unless the codes would then be more than `most`.
  bool prepend(const Field& field, UnsignedWide most);

  UnsignedWide codes() const { return codes_; }
  size_t size() const { return fields_.size(); }
  /// With `checks`, the words may be outside the ranges, and the result is then null.
  TermPtr pack(const Terms& words, bool checks = false) const;
  /// A field's key, which must be one that `can_be_unpacked`.
  TermPtr unpack(const TermPtr& packed, size_t field, TypeId id) const;

 private:
  std::vector<Field> fields_;
  std::vector<uint64_t> scales_;
  UnsignedWide codes_ = 1;
};

/// Whether a key's word has all of it. A float's lacks the sign of zero.
inline bool can_be_unpacked(TypeId id) { return id <= TypeId::decimal; }

}  // namespace sunward::tables::gpu
