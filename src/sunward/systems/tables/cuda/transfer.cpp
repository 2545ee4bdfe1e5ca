#include "sunward/systems/tables/cuda/transfer.h"

namespace sunward::tables::gpu {
namespace {

/// Rows that are converted at a time.
constexpr int64_t kPieceRows = 1 << 16;

template <class To, class From>
void copy_as(const Vector& vector, int64_t n, void* out) {
  std::transform(vector.as<From>(), vector.as<From>() + n, static_cast<To*>(out),
                 [](From value) { return static_cast<To>(value); });
}

/// From a lane to the GPU's form. Strings still point to the host.
void convert(TypeId id, const Vector& vector, int64_t n, void* out) {
  if (vector.lane == Lane::wide) {
    for (int64_t i = 0; id == TypeId::decimal && i < n; ++i)
      if (vector.is_valid(i) && vector.as<Wide>()[i] != static_cast<int64_t>(vector.as<Wide>()[i]))
        throw_too_wide();
    return copy_as<int64_t, Wide>(vector, n, out);
  }
  if (id == TypeId::float32) return copy_as<float, double>(vector, n, out);
  if (bytes_of(id) == width_of(vector.lane)) {
    std::memcpy(out, vector.data, n * bytes_of(id));
    return;
  }
  switch (bytes_of(id)) {
    case 1: return copy_as<int8_t, int64_t>(vector, n, out);
    case 2: return copy_as<int16_t, int64_t>(vector, n, out);
    default: return copy_as<int32_t, int64_t>(vector, n, out);
  }
}

bool has_nulls(const Table& table, size_t column) {
  return std::ranges::any_of(table.chunks,
                             [&](const Chunk& chunk) { return chunk.columns[column].validity; });
}

bool has_arrows_layout(TypeId id) {
  return id != TypeId::boolean && id != TypeId::decimal && id != TypeId::text;
}

void send_values(Context& context, TypeId id, const Column& column, int64_t rows, std::byte* to,
                 Arena& arena) {
  const int64_t width = bytes_of(id);
  if (column.is_arrow && has_arrows_layout(id))
    return context.device().upload(
        to, static_cast<const char*>(column.data) + (column.offset * width), rows * width);
  for (int64_t first = 0; first < rows; first += kPieceRows) {
    const Arena::Scope scope(arena);
    const int64_t n = std::min(kPieceRows, rows - first);
    void* const values = arena.allocate(n * width);
    convert(id, column.read(first, nullptr, n, arena), n, values);
    if (id == TypeId::text) context.send_strings({static_cast<Text*>(values), size_t(n)});
    context.device().upload(to + (first * width), values, n * width);
  }
}

void send_validity(Context& context, const Column& column, int64_t rows, std::byte* to,
                   Arena& arena) {
  const Column flags{column.is_arrow, Lane::boolean, TypeId::boolean,
                     column.validity, nullptr,       column.offset};
  for (int64_t first = 0; first < rows; first += kPieceRows) {
    const Arena::Scope scope(arena);
    const int64_t n = std::min(kPieceRows, rows - first);
    context.device().upload(
        to + first,
        column.validity ? flags.read(first, nullptr, n, arena).data : filled_mask(true, n, arena),
        n);
  }
}

Stored send_column(Context& context, const Table& table, size_t index) {
  const TypeId id = table.types[index].id;
  const int64_t rows = table.rows();
  const Stored stored{context.allocate(rows * bytes_of(id)),
                      has_nulls(table, index) ? context.allocate(rows) : nullptr};
  const auto budget = std::make_shared<Budget>(kAllRows, "");
  Arena arena(*budget);
  int64_t first = 0;
  for (const Chunk& chunk : table.chunks) {
    const Column& column = chunk.columns[index];
    send_values(context, id, column, chunk.rows, stored.values.get() + (first * bytes_of(id)),
                arena);
    if (stored.valid) send_validity(context, column, chunk.rows, stored.valid.get() + first, arena);
    first += chunk.rows;
  }
  context.report().rows_in = context.report().rows_out = rows;
  context.report().bytes += rows * (bytes_of(id) + (stored.valid != nullptr));
  return stored;
}

const uint8_t* as_bits(uint8_t* flags, int64_t n) {
  for (int64_t first = 0; first < n; first += 8) {
    uint64_t bytes = 0;
    std::memcpy(&bytes, flags + first, std::min<int64_t>(8, n - first));
    flags[first / 8] = bytes * 0x0102040810204080 >> 56;
  }
  return flags;
}

Column fetch_column(Context& context, const Term& from, int64_t rows, Budget& budget,
                    Table& table) {
  const auto fetch = [&](const Memory& memory, int64_t bytes) -> uint8_t* {
    if (!memory) return nullptr;
    const auto copy = std::make_shared<Buffer>(budget, bytes);
    context.device().download(copy->data(), memory.get(), bytes);
    context.report().bytes += bytes;
    table.owners.push_back(copy);
    return reinterpret_cast<uint8_t*>(copy->data());
  };
  uint8_t* const values = fetch(from.stored().values, rows * bytes_of(from.id));
  uint8_t* const valid = fetch(from.stored().valid, rows);
  if (has_arrows_layout(from.id))
    return {true, {}, from.id, values, valid ? as_bits(valid, rows) : nullptr};
  if (from.id != TypeId::text)
    return Column::of({from.id == TypeId::boolean ? Lane::boolean : Lane::integer, values, valid});
  context.recall_strings({reinterpret_cast<Text*>(values), size_t(rows)}, table.owners);
  return Column::of({Lane::text, values, valid});
}

}  // namespace

Stream upload(Context& context, const Table& table, const std::string& label) {
  const auto shared = std::make_shared<Table>(table);
  Stream stream{Rows::all(table.rows())};
  for (size_t i = 0; i < table.types.size(); ++i) {
    const auto send = [&context, shared, i, label] {
      Stored stored;
      context.as_operator("upload", fmt::format("column {} of {}", i + 1, label),
                          [&] { stored = send_column(context, *shared, i); });
      return stored;
    };
    stream.columns.push_back(term({.id = table.types[i].id,
                                   .kind = Term::Kind::column,
                                   .is_nullable = has_nulls(table, i),
                                   .send = send}));
  }
  return stream;
}

Table download(Context& context, const Stream& stream, const std::vector<Type>& types) {
  const int64_t rows = stream.rows.count;
  Table table{types};
  if (rows == 0) return table;
  Terms columns;
  context.as_operator("gather", "the columns, and what is computed of them", [&] {
    context.report().rows_in = context.report().rows_out = rows;
    columns = compact(context, stream.rows, stream.columns);
    context.take_status();
  });
  context.as_operator("download", "", [&] {
    context.report().rows_in = context.report().rows_out = rows;
    const std::shared_ptr<Budget> budget = budget_for(context.options());
    Chunk chunk{rows};
    for (const TermPtr& one : columns)
      chunk.columns.push_back(fetch_column(context, *one, rows, *budget, table));
    table.chunks.push_back(std::move(chunk));
  });
  return table;
}

}  // namespace sunward::tables::gpu
