#pragma once

#include <optional>

#include "sunward/systems/tables/plan.h"

namespace sunward::tables {

/// A row, and the part of its keys that is being compared.
struct __attribute__((packed, aligned(4))) SortEntry {
  uint64_t word;
  Row row;
};

/// Spells each row's keys as a series of 64-bit words that compare as the keys do. A number gives
/// one word, and a string one for each seven bytes. If it packs them, as many numbers and short
/// strings as their ranges allow share a word.
class SortWords {
 public:
  /// Which word of the series.
  struct Place {
    uint32_t stage = 0;
    uint32_t byte = 0;  ///< Of a string.
  };

  /// The vectors must outlive it.
  SortWords(std::span<const Vector> vectors, std::span<const SortKey> keys, int64_t rows,
            bool packs, Arena& arena);

  void fill(Place place, SortEntry* entries, int64_t n) const;
  /// The word that orders rows which tie with `word` here, if there is one.
  std::optional<Place> after(Place place, uint64_t word) const;
  void describe(std::string& variant, std::string& statistics) const;

 private:
  struct Field {
    const int64_t* values;
    Mask valid;  ///< Nulls tie.
    uint64_t low;
    int bits;
    uint64_t flipped;  ///< All of its bits, if it descends.
  };
  struct Stage {
    std::vector<Field> fields;
    int bits = 0;
    Vector texts;  ///< Has no data unless the stage is a string's.
    bool texts_descend = false;
  };

  static void fill_consecutive(const Stage& stage, SortEntry* entries, int64_t n);
  void add_field(const int64_t* values, Mask valid, int64_t rows, bool is_descending);

  bool packs_;
  std::vector<Stage> stages_;
};

/// A key's first 64 bits: rows whose words differ are in that order, whatever the other rows are.
const uint64_t* leading_words(const Vector& vector, const SortKey& key, int64_t n, Arena& arena);

}  // namespace sunward::tables
