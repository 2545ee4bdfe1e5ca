#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sunward/systems/tables/data/hashing.h"

// Joins and groups reduce a row's keys to one 64-bit code: the keys themselves, packed, if their
// ranges allow it, and otherwise their hash.

namespace sunward::tables {

/// Packs keys as the digits of one number. Equal keys, and only those, get equal codes.
class KeyPacking {
 public:
  struct Field {
    bool contains(const Field& other) const {
      return range.contains(other.range) && (has_null || !other.has_null);
    }
    UnsignedWide digits() const { return UnsignedWide{range.span()} + 1 + has_null; }

    Range range;
    bool has_null = false;
  };

  /// What some keys need. Nothing if one is a string of over 7 bytes, or a number of over 64 bits.
  static std::optional<KeyPacking> of(std::span<const Vector> keys, int64_t n, Arena& arena);

  /// The number of codes. It stops growing somewhere above 2^64.
  UnsignedWide capacity() const;
  bool fits_a_word() const { return capacity() <= UnsignedWide{1} << 64; }
  void include(const KeyPacking& other);
  /// Leaves room for values yet to come: as many again, where it has outgrown `before`.
  KeyPacking with_room(const KeyPacking& before) const;
  /// Leaves room for the values that a sample has missed.
  KeyPacking with_margin() const;
  /// Shares all of a word's spare bits among the fields.
  KeyPacking with_all_room() const;

  /// Writes the codes, and gives the rows whose keys are in range. The other rows' codes are 0.
  Mask pack(std::span<const Vector> keys, int64_t n, uint64_t* codes, Arena& arena) const;

  std::vector<Field> fields;
};

/// Maps codes to rows, with open addressing. Its callers keep it under half full.
class CodeTable {
 public:
  explicit CodeTable(Budget& budget) : slots_(budget) {}

  /// Empties it, with room for so many codes. With `region_bits`, a search wraps within a region of
  /// that size, so that threads can fill different regions at once.
  void reset(int64_t codes, int region_bits = 63);
  /// Makes room for so many codes in all, and keeps those that it has.
  void reserve(int64_t codes);
  int64_t slots() const { return slots_.size(); }
  int64_t bytes() const { return slots_.size() * static_cast<int64_t>(sizeof(Slot)); }

  uint64_t home_of(uint64_t code) const { return scramble(code ^ seed_) >> shift_; }
  void prefetch(uint64_t code) const { __builtin_prefetch(slots_.data() + home_of(code)); }
  /// The code's row, to read or to set. It is kNoRow for a new code.
  Row& operator[](uint64_t code) {
    Slot& slot = slots_.data()[search(code, home_of(code))];
    slot.code = code;
    return slot.row;
  }
  /// Each code's row, or kNoRow.
  void find(const uint64_t* codes, int64_t n, Row* rows, Arena& arena) const;

 private:
  struct Slot {
    uint64_t code;
    Row row;
  };

  uint64_t search(uint64_t code, uint64_t at) const {
    const Slot* slots = slots_.data();
    while (slots[at].row != kNoRow && slots[at].code != code)
      at = (at & ~region_mask_) | ((at + 1) & region_mask_);
    return at;
  }

  Array<Slot> slots_;
  uint64_t seed_ = 0;
  int shift_ = 63;
  uint64_t region_mask_ = 0;
};

/// Rows sorted by their parts, and within each part in their own order.
struct Partitioning {
  /// `parts[i]` is below `count`.
  Partitioning(const Row* parts, int64_t n, int64_t count, Budget& budget);

  std::span<const Row> operator[](int64_t part) const {
    return {rows.data() + starts[part], rows.data() + starts[part + 1]};
  }

  Array<Row> rows;
  Array<Row> starts;
};

}  // namespace sunward::tables
