#include "sunward/systems/tables/data/table.h"

#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/data/scattered_rows.h"

namespace sunward::tables {
namespace {

constexpr int64_t kRowsFetchedAhead = 96;

Mask read_bits(const uint8_t* bits, int64_t first, const Row* rows, int64_t n, Arena& arena) {
  auto* out = arena.make<uint8_t>(n);
  const auto bit_at = [=](int64_t row) {
    return bits[(first + row) >> 3] >> ((first + row) & 7) & 1;
  };
  if (rows) return look_up(out, n, [=](int64_t i) { return bit_at(rows[i]); });
  int64_t i = 0;
  for (; i + 8 <= n; i += 8) {
    const uint8_t* at = bits + (first + i) / 8;
    const int shift = static_cast<int>(first % 8);
    const uint64_t byte = (shift == 0 ? at[0] : (at[0] | at[1] << 8) >> shift) & 0xff;
    // Each byte keeps a different bit of the eight, and the sum carries that to its top.
    const uint64_t spread = (byte * 0x0101010101010101 & 0x8040201008040201) + 0x7f7f7f7f7f7f7f7f;
    const uint64_t bytes = spread >> 7 & 0x0101010101010101;
    std::memcpy(out + i, &bytes, 8);
  }
  for (; i < n; ++i) out[i] = bit_at(i);
  return out;
}

template <class To, class From>
const To* read_as(const void* data, const Row* rows, int64_t n, Arena& arena) {
  const auto* values = static_cast<const From*>(data);
  if constexpr (std::is_same_v<To, From>) {
    if (!rows) return values;
  } else {
    if (!rows) return fill_with(arena.make<To>(n), n, [=](int64_t i) -> To { return values[i]; });
  }
  To* out = arena.make<To>(n);
#pragma GCC unroll 4
  for (int64_t i = 0; i < n; ++i) out[i] = values[rows[i]];
  return out;
}

Vector read_unsigned(const void* data, const Row* rows, int64_t n, Arena& arena) {
  const int64_t* values = read_as<int64_t, int64_t>(data, rows, n, arena);
  if (range_of(values, nullptr, n).low >= 0) return {Lane::integer, values};
  Wide* out = arena.make<Wide>(n);
  std::copy_n(reinterpret_cast<const uint64_t*>(values), n, out);
  return {Lane::wide, out};
}

Vector read_decimals(const void* data, const Row* rows, int64_t n, Arena& arena) {
  if (rows) {
    const auto* halves = static_cast<const int64_t*>(data);
    auto* out = arena.make<int64_t>(n);
    int64_t lost = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i) {
      __builtin_prefetch(halves + 2 * int64_t{rows[std::min(i + kRowsFetchedAhead, n - 1)]});
      const int64_t* value = halves + 2 * int64_t{rows[i]};
      lost |= value[1] ^ (value[0] >> 63);
      out[i] = value[0];
    }
    if (lost == 0) return {Lane::integer, out};
  } else if (const Vector narrow = narrowed({Lane::wide, data}, n, arena);
             narrow.lane != Lane::wide) {
    return narrow;
  }
  // Arrow promises less alignment than a Wide needs, so these are copied.
  Wide* out = arena.make<Wide>(n);
  gather(data, sizeof(Wide), rows ? rows : row_sequence(0, n, arena), n, out);
  return {Lane::wide, out};
}

const Text* read_texts(const void* data, const char* const* strings, Mask valid, const Row* rows,
                       int64_t n, Arena& arena) {
  const auto* views = static_cast<const Text*>(data);
  if (!strings && !valid) return read_as<Text, Text>(data, rows, n, arena);
  Text* out = arena.make<Text>(n);
  for (int64_t i = 0; i < n; ++i) {
    if (rows) __builtin_prefetch(views + rows[std::min(i + kRowsFetchedAhead, n - 1)]);
    const Text& view = views[rows ? rows[i] : i];
    // Masks stand in for branches, since sizes and nulls are hard to predict.
    const uint64_t keep = valid ? -uint64_t{valid[i]} : ~uint64_t{0};
    const uint64_t head = view.head & keep;
    const uint64_t tail = view.tail & keep;
    const uint64_t is_long = -uint64_t{static_cast<uint32_t>(head) > Text::kMostInline};
    const char* buffer = strings ? strings[static_cast<uint32_t>(tail & is_long)] : nullptr;
    const uint64_t address = reinterpret_cast<uintptr_t>(buffer) + (tail >> 32);
    out[i].head = head;
    out[i].tail = (address & is_long) | (tail & ~is_long);
  }
  return out;
}

Vector read_numbers(TypeId id, const void* data, const Row* rows, int64_t n, Arena& arena) {
  switch (id) {
    case TypeId::int8: return {Lane::integer, read_as<int64_t, int8_t>(data, rows, n, arena)};
    case TypeId::int16: return {Lane::integer, read_as<int64_t, int16_t>(data, rows, n, arena)};
    case TypeId::int32: return {Lane::integer, read_as<int64_t, int32_t>(data, rows, n, arena)};
    case TypeId::uint8: return {Lane::integer, read_as<int64_t, uint8_t>(data, rows, n, arena)};
    case TypeId::uint16: return {Lane::integer, read_as<int64_t, uint16_t>(data, rows, n, arena)};
    case TypeId::uint32: return {Lane::integer, read_as<int64_t, uint32_t>(data, rows, n, arena)};
    case TypeId::uint64: return read_unsigned(data, rows, n, arena);
    case TypeId::decimal: return read_decimals(data, rows, n, arena);
    case TypeId::float32: return {Lane::real, read_as<double, float>(data, rows, n, arena)};
    case TypeId::float64: return {Lane::real, read_as<double, double>(data, rows, n, arena)};
    default: return {Lane::integer, read_as<int64_t, int64_t>(data, rows, n, arena)};
  }
}

}  // namespace

Vector Column::read(int64_t first, const Row* rows, int64_t n, Arena& arena) const {
  first += offset;
  if (scattered) return scattered->read(place, first, rows, n, arena);
  if (!is_arrow) {
    const Vector all = Vector{lane, data, validity}.from(first);
    return narrowed(rows ? gather(all, rows, n, arena) : all, n, arena);
  }
  const Mask valid = validity ? read_bits(validity, first, rows, n, arena) : nullptr;
  if (id == TypeId::boolean)
    return {Lane::boolean, read_bits(static_cast<const uint8_t*>(data), first, rows, n, arena),
            valid};
  const void* start = static_cast<const char*>(data) + first * width();
  if (id == TypeId::text)
    return {Lane::text,
            read_texts(start, strings ? strings->starts.data() : nullptr, valid, rows, n, arena),
            valid};
  Vector numbers = read_numbers(id, start, rows, n, arena);
  numbers.valid = valid;
  return numbers;
}

Mask Column::read_validity(int64_t first, const Row* rows, int64_t n, Arena& arena) const {
  if (!may_have_nulls()) return nullptr;
  if (scattered) return read(first, rows, n, arena).valid;
  if (is_arrow) return read_bits(validity, first + offset, rows, n, arena);
  return read_as<uint8_t, uint8_t>(validity + first + offset, rows, n, arena);
}

void Column::copy_arrow(int64_t first, const Row* rows, int64_t n, void* out) const {
  const void* start = static_cast<const char*>(data) + (first + offset) * width();
  if (rows) return gather(start, width(), rows, n, out);
  std::memcpy(out, start, n * width());
}

bool Column::may_have_nulls() const {
  return scattered ? scattered->may_have_nulls(place) : validity != nullptr;
}

Column Column::from(int64_t row) const {
  Column rest = *this;
  rest.offset += row;
  return rest;
}

int Column::width() const { return is_arrow ? bits_of(id) / 8 : width_of(lane); }

Chunk Chunk::slice(int64_t first, int64_t count) const {
  Chunk part{count, columns};
  for (Column& column : part.columns) column.offset += first;
  return part;
}

int64_t Table::rows() const {
  int64_t total = 0;
  for (const Chunk& chunk : chunks) total += chunk.rows;
  return total;
}

void Table::slice(int64_t first, int64_t count) {
  std::vector<Chunk> kept;
  for (const Chunk& chunk : chunks) {
    const int64_t taken = std::min(count, chunk.rows - first);
    if (taken > 0) kept.push_back(chunk.slice(first, taken));
    count -= std::max<int64_t>(taken, 0);
    first = std::max<int64_t>(first - chunk.rows, 0);
  }
  chunks = std::move(kept);
}

void Table::append(const Table& other) {
  chunks.insert(chunks.end(), other.chunks.begin(), other.chunks.end());
  owners.insert(owners.end(), other.owners.begin(), other.owners.end());
}

}  // namespace sunward::tables
