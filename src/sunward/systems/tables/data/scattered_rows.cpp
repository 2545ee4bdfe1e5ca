#include "sunward/systems/tables/data/scattered_rows.h"

#include <numeric>

#include "sunward/systems/tables/data/loops.h"

namespace sunward::tables {

bool ScatteredRows::can_address(const Table& table) {
  constexpr size_t kMostChunks = 4096;
  return table.chunks.size() <= kMostChunks &&
         std::ranges::all_of(table.chunks, [](const Chunk& chunk) { return chunk.rows < kNoRow; });
}

bool ScatteredRows::may_have_nulls(int place) const {
  return std::ranges::any_of(
      table_.chunks, [&](const Chunk& chunk) { return chunk.columns[place].may_have_nulls(); });
}

Vector ScatteredRows::read(int place, int64_t first, const Row* rows, int64_t n,
                           Arena& arena) const {
  const auto* addresses =
      Column::of({Lane::integer, addresses_}).read(first, rows, n, arena).as<int64_t>();
  const Row* within =
      fill_with(arena.make<Row>(n), n, [=](int64_t i) { return static_cast<Row>(addresses[i]); });
  const Range range = range_of(addresses, nullptr, n);
  if (range.low >> 32 == range.high >> 32)
    return table_.chunks[range.low >> 32].columns[place].read(0, within, n, arena);

  const Lane lane = lane_of(table_.types[place]);
  const Row* chunks = fill_with(arena.make<Row>(n), n,
                                [=](int64_t i) { return static_cast<Row>(addresses[i] >> 32); });
  if (!union_of<Row>(n - 1, [=](int64_t i) { return chunks[i + 1] < chunks[i]; }))
    return read_in_order(place, lane, chunks, within, n, arena);

  // A counting sort, so that each chunk is asked once.
  const int64_t count = std::ssize(table_.chunks);
  Row* starts = std::fill_n(arena.make<Row>(count + 1), count + 1, 0) - (count + 1);
  for (int64_t i = 0; i < n; ++i) ++starts[chunks[i] + 1];
  std::partial_sum(starts, starts + count, starts);
  Row* ranks = arena.make<Row>(n);
  Row* sorted_chunks = arena.make<Row>(n);
  Row* sorted_rows = arena.make<Row>(n);
  for (int64_t i = 0; i < n; ++i) {
    const Row rank = ranks[i] = starts[chunks[i]]++;
    sorted_chunks[rank] = chunks[i];
    sorted_rows[rank] = within[i];
  }
  return gather(read_in_order(place, lane, sorted_chunks, sorted_rows, n, arena), ranks, n, arena);
}

Vector ScatteredRows::read_in_order(int place, Lane lane, const Row* chunks, const Row* rows,
                                    int64_t n, Arena& arena) const {
  const int64_t width = width_of(lane);
  auto* values = arena.make<std::byte>(n * width);
  uint8_t* valid = filled_mask(true, n, arena);
  bool has_nulls = false;
  for (int64_t begin = 0, size = 0; begin < n; begin += size) {
    size = std::upper_bound(chunks + begin, chunks + n, chunks[begin]) - (chunks + begin);
    Vector part = table_.chunks[chunks[begin]].columns[place].read(0, rows + begin, size, arena);
    if (lane == Lane::wide) part = widened(part, size, arena);
    if (part.lane != lane) return read_in_order(place, Lane::wide, chunks, rows, n, arena);
    std::memcpy(values + begin * width, part.data, size * width);
    if (part.valid) std::memcpy(valid + begin, part.valid, size);
    has_nulls |= part.valid != nullptr;
  }
  return {lane, values, has_nulls ? valid : nullptr};
}

}  // namespace sunward::tables
