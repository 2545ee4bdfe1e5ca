#include "sunward/systems/tables/operators/keys.h"

#include <bit>

#include "sunward/systems/tables/data/loops.h"

namespace sunward::tables {
namespace {

/// A key as integers. A valid value that has none is not `small`.
struct Digits {
  const int64_t* values;
  Mask small = nullptr;
};

Digits digits_of_texts(const Vector& key, int64_t n, Arena& arena) {
  const auto* words = key.as<uint64_t>();
  auto* values = arena.make<int64_t>(n);
  const auto sizes = union_of<uint64_t>(n, [=](int64_t i) {
    const uint64_t head = words[2 * i];
    const uint64_t tail = words[2 * i + 1];
    // A bit after the last byte tells a string from the same one with a zero byte more.
    values[i] = static_cast<int64_t>(head >> 32 | tail << 32 | uint64_t{1} << (head & 7) * 8);
    return head;
  });
  if (static_cast<uint32_t>(sizes) < 8) return {values};
  auto* small = arena.make<uint8_t>(n);
  for (int64_t i = 0; i < n; ++i) small[i] = key.as<Text>()[i].size() < 8 || !key.is_valid(i);
  return {values, small};
}

Digits digits_of(const Vector& key, int64_t n, Arena& arena) {
  if (key.lane == Lane::integer) return {key.as<int64_t>()};
  if (key.lane == Lane::real) return {ordered_integers(key.as<double>(), n, arena)};
  if (key.lane == Lane::text) return digits_of_texts(key, n, arena);
  auto* values = arena.make<int64_t>(n);
  if (key.lane == Lane::boolean) return {std::copy_n(key.as<uint8_t>(), n, values) - n};
  auto* small = arena.make<uint8_t>(n);
  for (int64_t i = 0; i < n; ++i) {
    values[i] = static_cast<int64_t>(key.as<Wide>()[i]);
    small[i] = values[i] == key.as<Wide>()[i] || !key.is_valid(i);
  }
  return {values, small};
}

Range stretched(const Range& range, Wide below, Wide above) {
  return {static_cast<int64_t>(std::max<Wide>(range.low - below, Range{}.high)),
          static_cast<int64_t>(std::min<Wide>(range.high + above, Range{}.low))};
}

}  // namespace

std::optional<KeyPacking> KeyPacking::of(std::span<const Vector> keys, int64_t n, Arena& arena) {
  KeyPacking packing;
  for (const Vector& key : keys) {
    const Arena::Scope scope(arena);
    const Digits digits = digits_of(key, n, arena);
    if (count_ones(digits.small, n) < n) return std::nullopt;
    packing.fields.push_back({range_of(digits.values, key.valid, n), count_ones(key.valid, n) < n});
  }
  return packing;
}

UnsignedWide KeyPacking::capacity() const {
  constexpr UnsignedWide kTooMany = UnsignedWide{1} << 65;
  UnsignedWide product = 1;
  for (const Field& field : fields)
    product = product > kTooMany / field.digits() ? kTooMany : product * field.digits();
  return product;
}

void KeyPacking::include(const KeyPacking& other) {
  fields.resize(other.fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    fields[i].range.add(other.fields[i].range);
    fields[i].has_null |= other.fields[i].has_null;
  }
}

KeyPacking KeyPacking::with_room(const KeyPacking& before) const {
  KeyPacking roomy = *this;
  for (size_t i = 0; i < before.fields.size(); ++i) {
    const Range& now = fields[i].range;
    const Range& old = before.fields[i].range;
    if (now.empty() || old.empty()) continue;
    // As much as the newcomers overshot, several times over, and at least as much as before.
    const auto room = [&](Wide overshoot) {
      return overshoot > 0 ? std::min<Wide>(8 * overshoot + now.span() / 16, now.span()) : 0;
    };
    roomy.fields[i].range = old.contains(now) ? old
                                              : stretched(now, room(Wide{old.low} - now.low),
                                                          room(Wide{now.high} - old.high));
    roomy.fields[i].range.add(old);
  }
  return roomy;
}

KeyPacking KeyPacking::with_margin() const {
  KeyPacking roomy = *this;
  for (Field& field : roomy.fields)
    field.range = stretched(field.range, field.range.span() / 64, field.range.span() / 64);
  return roomy;
}

KeyPacking KeyPacking::with_all_room() const {
  const int spare = std::countl_zero(static_cast<uint64_t>(capacity() - 1));
  KeyPacking roomy = *this;
  if (fields.size() == 1 && !fields[0].has_null) {
    roomy.fields[0].range = {Range{}.high, Range{}.low};
    return roomy;
  }
  for (Field& field : roomy.fields) {
    const auto room =
        static_cast<Wide>(((field.digits() << spare / fields.size()) - field.digits()) / 2);
    if (!field.range.empty()) field.range = stretched(field.range, room, room);
  }
  return roomy;
}

Mask KeyPacking::pack(std::span<const Vector> keys, int64_t n, uint64_t* codes,
                      Arena& arena) const {
  if (keys.empty()) std::fill_n(codes, n, 0);
  Mask fits = nullptr;
  for (size_t k = 0; k < keys.size(); ++k) {
    const Field& field = fields[k];
    const Digits digits = digits_of(keys[k], n, arena);
    const Mask valid = keys[k].valid;
    const auto* values = reinterpret_cast<const uint64_t*>(digits.values);
    const uint64_t low = field.range.low;
    const uint64_t span = field.range.span();
    if (valid)  // A null is the digit after the last.
      values = fill_with(arena.make<uint64_t>(n), n, [=](int64_t i) {
        const uint64_t value = values[i];
        return valid[i] ? value : low + span + 1;
      });
    const auto outside =
        k == 0 ? union_of<uint64_t>(
                     n, [=](int64_t i) -> uint64_t { return (codes[i] = values[i] - low) > span; })
               : union_of<uint64_t>(
                     n, [=, base = static_cast<uint64_t>(field.digits())](int64_t i) -> uint64_t {
                       const uint64_t digit = values[i] - low;
                       codes[i] = codes[i] * base + digit;
                       return digit > span;
                     });
    fits = both(fits, digits.small, n, arena);
    if (!outside && !valid && !field.range.empty()) continue;
    const uint8_t has_values = !field.range.empty();
    uint8_t* inside = fill_with(arena.make<uint8_t>(n), n,
                                [=](int64_t i) { return (values[i] - low <= span) & has_values; });
    if (valid)
      fill_with(inside, n, [=, of_null = uint8_t{field.has_null}](int64_t i) {
        return (inside[i] & valid[i]) | (of_null & ~valid[i]);
      });
    fits = both(fits, inside, n, arena);
  }
  if (count_ones(fits, n) == n) return nullptr;
  fill_with(codes, n, [=](int64_t i) { return codes[i] & -uint64_t{fits[i]}; });
  return fits;
}

void CodeTable::reset(int64_t codes, int region_bits) {
  // A small table is kept emptier, which spares most searches a second step.
  const int64_t wanted = std::max(2 * codes, std::min<int64_t>(8 * codes, 1 << 14));
  const int bits =
      static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(wanted - 1, 1))));
  slots_.release();
  slots_.grow(int64_t{1} << bits, 0xff);
  shift_ = 64 - bits;
  region_mask_ = (uint64_t{1} << std::min(bits, region_bits)) - 1;
  seed_ = process_seed();
}

void CodeTable::reserve(int64_t codes) {
  if (2 * codes <= slots_.size()) return;
  Array<Slot> old = std::move(slots_);
  reset(std::max(codes, old.size() < 1 << 16 ? 2 * old.size() : 0));
  for (int64_t i = 0; i < old.size(); ++i)
    if (old[i].row != kNoRow) (*this)[old[i].code] = old[i].row;
}

/// The first step of every search is taken with no branch, so that their misses overlap.
void CodeTable::find(const uint64_t* codes, int64_t n, Row* rows, Arena& arena) const {
  const Arena::Scope scope(arena);
  const uint64_t* homes = fill_with(
      arena.make<uint64_t>(n), n,
      [=, seed = seed_, shift = shift_](int64_t i) { return scramble(codes[i] ^ seed) >> shift; });
  const Slot* slots = slots_.data();
  auto* goes_on = arena.make<uint8_t>(n);
  constexpr int64_t kAhead = 32;
  for (int64_t i = 0; i < n; ++i) {
    __builtin_prefetch(slots + homes[std::min(i + kAhead, n - 1)]);
    const Slot slot = slots[homes[i]];
    rows[i] = slot.row;
    goes_on[i] = (slot.code != codes[i]) & (slot.row != kNoRow);
  }
  Row* open = arena.make<Row>(n + 8);
  const int64_t count = rows_of(goes_on, n, open);
  for (int64_t k = 0; k < count; ++k) {
    const Row i = open[k];
    rows[i] =
        slots[search(codes[i], (homes[i] & ~region_mask_) | ((homes[i] + 1) & region_mask_))].row;
  }
}

Partitioning::Partitioning(const Row* parts, int64_t n, int64_t count, Budget& budget)
    : rows(budget, n), starts(budget) {
  starts.grow(count + 2);
  Row* ends = starts.data() + 1;  // Each moves from its part's start to the next one's.
  for (int64_t i = 0; i < n; ++i) ++ends[parts[i] + 1];
  for (int64_t part = 0; part < count; ++part) ends[part + 1] += ends[part];
  Row* sorted = rows.data();
  for (int64_t i = 0; i < n; ++i) sorted[ends[parts[i]]++] = static_cast<Row>(i);
}

}  // namespace sunward::tables
