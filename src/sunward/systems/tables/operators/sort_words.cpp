#include "sunward/systems/tables/operators/sort_words.h"

#include <bit>

#include "sunward/core/base/units.h"
#include "sunward/systems/tables/data/hashing.h"
#include "sunward/systems/tables/data/loops.h"

namespace sunward::tables {
namespace {

constexpr uint32_t kBytesInWord = 7;
constexpr uint64_t kSignBit = uint64_t{1} << 63;

/// Seven bytes from `first` on, and then how many there are, or 8 if more follow.
uint64_t word_of(const Text& text, uint32_t first) {
  const uint32_t left = text.size() - first;
  uint64_t bytes = 0;
  if (text.is_inline()) {  // Its padding is zeros.
    bytes = first == 0 ? text.head >> 32 | text.tail << 32 : text.tail >> 24;
  } else if (left >= 8) {
    std::memcpy(&bytes, text.data() + first, 8);
  } else {
    std::memcpy(&bytes, text.data() + text.size() - 8, 8);
    bytes >>= 64 - 8 * left;
  }
  return (__builtin_bswap64(bytes) & ~uint64_t{0xff}) | std::min<uint32_t>(left, 8);
}

const int64_t* integers_of(Mask mask, int64_t n, Arena& arena) {
  return std::copy_n(mask, n, arena.make<int64_t>(n)) - n;
}

/// Small integers in the strings' order, or null if one does not fit a word.
const int64_t* integers_of_short(const Vector& vector, int64_t n, Arena& arena) {
  const auto* words = vector.as<uint64_t>();
  uint32_t longest = 0;
  for (int64_t i = 0; i < n && longest <= kBytesInWord; ++i)
    longest = std::max(longest, static_cast<uint32_t>(words[2 * i]));
  if (longest > kBytesInWord) return nullptr;
  return fill_with(arena.make<int64_t>(n), n, [=, spare = 56 - 8 * longest](int64_t i) {
    const uint64_t bytes = __builtin_bswap64(words[2 * i] >> 32 | words[2 * i + 1] << 32);
    return bytes >> 8 >> spare << 3 | (words[2 * i] & 7);
  });
}

}  // namespace

SortWords::SortWords(std::span<const Vector> vectors, std::span<const SortKey> keys, int64_t rows,
                     bool packs, Arena& arena)
    : packs_(packs) {
  for (size_t k = 0; k < keys.size(); ++k) {
    Vector vector = vectors[k];
    const bool descends = keys[k].is_descending;
    if (count_ones(vector.valid, rows) == rows) vector.valid = nullptr;
    if (vector.valid)
      add_field(integers_of(vector.valid, rows, arena), nullptr, rows, keys[k].has_nulls_last);
    if (vector.lane == Lane::text && packs)
      if (const int64_t* integers = integers_of_short(vector, rows, arena))
        vector = {Lane::integer, integers, vector.valid};
    if (vector.lane == Lane::text) {
      stages_.push_back({.bits = 64, .texts = vector, .texts_descend = descends});
    } else if (vector.lane == Lane::wide) {
      for (const int shift : {64, 0}) {
        auto* halves = arena.make<int64_t>(rows);
        for (int64_t i = 0; i < rows; ++i)
          halves[i] =
              static_cast<int64_t>(vector.as<Wide>()[i] >> shift ^ (shift == 0 ? kSignBit : 0));
        add_field(halves, vector.valid, rows, descends);
      }
    } else {
      add_field(vector.lane == Lane::real      ? ordered_integers(vector.as<double>(), rows, arena)
                : vector.lane == Lane::boolean ? integers_of(vector.as<uint8_t>(), rows, arena)
                                               : vector.as<int64_t>(),
                vector.valid, rows, descends);
    }
  }
  if (stages_.empty()) stages_.emplace_back();
}

void SortWords::add_field(const int64_t* values, Mask valid, int64_t rows, bool is_descending) {
  const Range range = packs_ ? range_of(values, valid, rows) : Range{Range{}.high, Range{}.low};
  const int bits = static_cast<int>(std::bit_width(range.span()));
  if (bits == 0) return;
  if (stages_.empty() || stages_.back().bits + bits > 64) stages_.emplace_back();
  stages_.back().bits += bits;
  stages_.back().fields.push_back({values, valid, static_cast<uint64_t>(range.low), bits,
                                   is_descending ? ~uint64_t{0} >> (64 - bits) : 0});
}

void SortWords::fill_consecutive(const Stage& stage, SortEntry* entries, int64_t n) {
  for (int64_t done = 0; done < n; done += kBatchRows) {
    const int64_t count = std::min(kBatchRows, n - done);
    const Row first = entries[done].row;
    uint64_t buffer[kBatchRows] = {};
    uint64_t* words = buffer;
    for (const Field& field : stage.fields) {
      const auto append = [=](int64_t i, uint64_t keep) {
        return words[i] << (field.bits & 63) |
               (((field.values[first + i] - field.low) ^ field.flipped) & keep);
      };
      if (field.valid) {
        fill_with(words, count,
                  [=](int64_t i) { return append(i, -uint64_t{field.valid[first + i]}); });
      } else {
        fill_with(words, count, [=](int64_t i) { return append(i, ~uint64_t{0}); });
      }
    }
    for (int64_t i = 0; i < count; ++i) entries[done + i].word = words[i];
  }
}

void SortWords::fill(Place place, SortEntry* entries, int64_t n) const {
  const Stage& stage = stages_[place.stage];
  if (const Text* texts = stage.texts.as<Text>()) {
    constexpr int64_t kAhead = 8;
    for (int64_t i = 0; i < n; ++i) {
      if (i + 2 * kAhead < n) {
        __builtin_prefetch(texts + entries[i + 2 * kAhead].row);
        __builtin_prefetch(texts[entries[i + kAhead].row].data() + place.byte);
      }
      const Row row = entries[i].row;
      const uint64_t word = stage.texts.is_valid(row) ? word_of(texts[row], place.byte) : 0;
      entries[i].word = stage.texts_descend ? ~word : word;
    }
    return;
  }
  // Entries that tie are in the order of their rows, so their ends show whether those have gaps.
  if (n >= kBatchRows && entries[n - 1].row - entries[0].row == n - 1)
    return fill_consecutive(stage, entries, n);
  for (int64_t i = 0; i < n; ++i) {
    const Row row = entries[i].row;
    uint64_t word = 0;
    for (const Field& field : stage.fields) {
      const uint64_t keep = field.valid ? -uint64_t{field.valid[row]} : ~uint64_t{0};
      word = word << (field.bits & 63) | (((field.values[row] - field.low) ^ field.flipped) & keep);
    }
    entries[i].word = word;
  }
}

std::optional<SortWords::Place> SortWords::after(Place place, uint64_t word) const {
  const Stage& stage = stages_[place.stage];
  if (stage.texts.data && static_cast<uint8_t>(stage.texts_descend ? ~word : word) > kBytesInWord)
    return Place{place.stage, place.byte + kBytesInWord};
  return place.stage + 1 < stages_.size() ? std::optional(Place{place.stage + 1}) : std::nullopt;
}

void SortWords::describe(std::string& variant, std::string& statistics) const {
  variant = packs_ ? "packed" : "prefix";
  for (const Stage& stage : stages_)
    statistics += (&stage == stages_.data() ? "keys in " : ", then ") +
                  (stage.texts.data ? "a string's words" : count_text(stage.bits, "bit"));
}

const uint64_t* leading_words(const Vector& vector, const SortKey& key, int64_t n, Arena& arena) {
  auto* words = arena.make<uint64_t>(n);
  const int64_t* values =
      vector.lane == Lane::real      ? ordered_integers(vector.as<double>(), n, arena)
      : vector.lane == Lane::boolean ? integers_of(vector.as<uint8_t>(), n, arena)
      : vector.lane == Lane::integer ? vector.as<int64_t>()
                                     : reinterpret_cast<int64_t*>(words);
  for (int64_t i = 0; vector.lane == Lane::text && i < n; ++i)
    words[i] = word_of(vector.as<Text>()[i], 0) ^ kSignBit;
  for (int64_t i = 0; vector.lane == Lane::wide && i < n; ++i)
    words[i] =
        static_cast<int64_t>(std::clamp<Wide>(vector.as<Wide>()[i], Range{}.high, Range{}.low));
  fill_with(words, n, [=, flipped = key.is_descending ? ~kSignBit : kSignBit](int64_t i) {
    return values[i] ^ flipped;
  });
  if (const Mask valid = vector.valid)
    fill_with(words, n, [=, of_null = -uint64_t{key.has_nulls_last}](int64_t i) {
      const uint64_t word = words[i];
      return valid[i] ? word : of_null;
    });
  return words;
}

}  // namespace sunward::tables
