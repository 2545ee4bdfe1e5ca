#include "sunward/systems/tables/cuda/transfer.h"

#include "sunward/core/base/integers.h"

namespace sunward::tables::gpu {
namespace {

/// Of a thread's task.
constexpr int64_t kPieceBytes = 128 << 10;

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

void write_values(TypeId id, const Column& column, int64_t n, std::byte* out, Arena& arena) {
  if (!column.is_arrow || !has_arrows_layout(id))
    return convert(id, column.read(0, nullptr, n, arena), n, out);
  std::memcpy(out, static_cast<const char*>(column.data) + (column.offset * bytes_of(id)),
              n * bytes_of(id));
}

void write_validity(TypeId, const Column& column, int64_t n, std::byte* out, Arena& arena) {
  const Column flags{column.is_arrow, Lane::boolean, TypeId::boolean,
                     column.validity, nullptr,       column.offset};
  column.validity ? std::memcpy(out, flags.read(0, nullptr, n, arena).data, n)
                  : std::memset(out, 1, n);
}

/// Calls `task` with each piece's offset and size, and its thread.
void in_pieces(Pool& pool, int64_t bytes, const std::function<void(int64_t, int64_t, int)>& task) {
  pool.run(ceil_div(bytes, kPieceBytes), [&](int64_t piece, int thread) {
    task(piece * kPieceBytes, std::min(kPieceBytes, bytes - (piece * kPieceBytes)), thread);
  });
}

/// All threads `write` a column's chunks as one array of this type.
Memory send_array(Context& context, const Table& table, size_t index, TypeId id,
                  decltype(write_values) write) {
  const int64_t width = bytes_of(id);
  std::vector<int64_t> starts{0};
  for (const Chunk& chunk : table.chunks) starts.push_back(starts.back() + chunk.rows);
  const auto budget = std::make_shared<Budget>(kAllRows, "");
  std::vector<Arena> arenas;
  for (int i = 0; i < context.pool().threads(); ++i) arenas.emplace_back(*budget);
  const auto write_rows = [&](int64_t row, int64_t end, std::byte* out, Arena& arena) {
    for (auto chunk = std::ranges::upper_bound(starts, row) - starts.begin() - 1; row < end;
         ++chunk) {
      const Arena::Scope scope(arena);
      const int64_t n = std::min(end, starts[chunk + 1]) - row;
      if (n > 0)
        write(id, table.chunks[chunk].columns[index].from(row - starts[chunk]), n, out, arena);
      row += n;
      out += n * width;
    }
  };
  Memory array = context.allocate(starts.back() * width);
  context.device().upload_in_parts(
      array.get(), starts.back() * width, [&](int64_t offset, std::span<std::byte> part) {
        in_pieces(context.pool(), std::ssize(part), [&](int64_t at, int64_t bytes, int thread) {
          write_rows((offset + at) / width, (offset + at + bytes) / width, &part[at],
                     arenas[thread]);
        });
        if (id == TypeId::text)
          context.send_strings({reinterpret_cast<Text*>(part.data()), part.size() / sizeof(Text)});
      });
  return array;
}

Stored send_column(Context& context, const Table& table, size_t index) {
  const TypeId id = table.types[index].id;
  const int64_t rows = table.rows();
  Stored stored{send_array(context, table, index, id, write_values)};
  if (has_nulls(table, index))
    stored.valid = send_array(context, table, index, TypeId::boolean, write_validity);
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
    context.device().download_in_parts(
        memory.get(), bytes, [&](int64_t offset, std::span<std::byte> part) {
          in_pieces(context.pool(), std::ssize(part), [&](int64_t at, int64_t size, int) {
            std::memcpy(copy->data() + offset + at, &part[at], size);
          });
        });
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
