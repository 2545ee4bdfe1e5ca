#include <deque>
#include <limits>

#include "sunward/systems/tables/data/arrow.h"

namespace sunward::tables {
namespace {

/// Releases one of Arrow's structures.
template <class T>
struct Released : T {
  Released() : T{} {}
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() {
    if (this->release) this->release(this);
  }
};

/// An array of a stream, which lives as long as a table or a result uses it.
struct ImportedArray {
  std::weak_ptr<const void> self;
  Released<ArrowArray> array;
  std::deque<StringBuffers> strings;
};

template <class Offset>
Text* texts_from_offsets(const ArrowArray& array, Arena& arena) {
  const Offset* offsets = static_cast<const Offset*>(array.buffers[1]) + array.offset;
  const auto* bytes = static_cast<const char*>(array.buffers[2]);
  Text* texts = arena.make<Text>(array.length);
  for (int64_t i = 0; i < array.length; ++i) {
    const int64_t size = offsets[i + 1] - offsets[i];
    if (size > std::numeric_limits<int32_t>::max()) throw InputError("a string is over 2 GiB");
    texts[i] = Text::of({bytes + offsets[i], static_cast<size_t>(size)});
  }
  return texts;
}

Mask validity_of(const Column& column, int64_t rows, Arena& arena) {
  if (!column.validity) return nullptr;
  const Column bits{true, {}, TypeId::boolean, column.validity, nullptr, column.offset};
  return bits.read(0, nullptr, rows, arena).as<uint8_t>();
}

Column decoded(const Column& codes, const Column& dictionary, int64_t entries, int64_t n, Lane lane,
               Arena& arena) {
  if (entries == 0)
    return Column::of({lane, filled_mask(false, 16 * n, arena), filled_mask(false, n, arena)});
  check_row_count(entries);
  const Vector indices = codes.read(0, nullptr, n, arena);
  Row* rows = arena.make<Row>(n);
  for (int64_t i = 0; i < n; ++i) {
    const Wide index =
        indices.lane == Lane::wide ? indices.as<Wide>()[i] : indices.as<int64_t>()[i];
    if (indices.is_valid(i) && (index < 0 || index >= entries))
      throw InputError("an index is outside its dictionary of {} values", entries);
    rows[i] = indices.is_valid(i) ? static_cast<Row>(index) : 0;
  }
  Vector values = dictionary.read(0, rows, n, arena);
  values.valid = both(values.valid, indices.valid, n, arena);
  return Column::of(values);
}

Type type_of(const ArrowSchema& schema) {
  return schema.dictionary ? type_of(*schema.dictionary) : Type(schema.format);
}

Column column_of(const ArrowSchema& schema, const ArrowArray& array, ImportedArray& whole,
                 Arena& arena) {
  const std::string_view format = schema.format;
  Column column{true, {}, Type(format).id, array.buffers[1], nullptr, array.offset};
  column.owner = &whole.self;
  if (array.null_count != 0) column.validity = static_cast<const uint8_t*>(array.buffers[0]);
  if (schema.dictionary)
    return decoded(column, column_of(*schema.dictionary, *array.dictionary, whole, arena),
                   array.dictionary->length, array.length, lane_of(type_of(schema)), arena);
  if (format == "u" || format == "U") {
    const Text* texts = format == "u" ? texts_from_offsets<int32_t>(array, arena)
                                      : texts_from_offsets<int64_t>(array, arena);
    return Column::of({Lane::text, texts, validity_of(column, array.length, arena)});
  }
  // Views have a bitmap, the views, any number of buffers, and then those buffers' sizes.
  if (format == "vu" && array.n_buffers > 3)
    column.strings = &whole.strings.emplace_back(
        StringBuffers{{reinterpret_cast<const char* const*>(array.buffers + 2),
                       static_cast<size_t>(array.n_buffers - 3)},
                      static_cast<const int64_t*>(array.buffers[array.n_buffers - 1])});
  return column;
}

Chunk chunk_of(const ArrowSchema& schema, ImportedArray& whole, Arena& arena) {
  const ArrowArray& array = whole.array;
  if (std::string_view(schema.format) != "+s")
    return {array.length, {column_of(schema, array, whole, arena)}};
  if (array.null_count != 0 && array.buffers[0]) throw InputError("a record batch has null rows");
  Chunk chunk{array.length};
  for (int64_t i = 0; i < schema.n_children; ++i)
    chunk.columns.push_back(
        column_of(*schema.children[i], *array.children[i], whole, arena).from(array.offset));
  return chunk;
}

}  // namespace

Table import_table(ArrowArrayStream* stream, std::vector<std::string>* names) {
  if (!stream->release) throw InputError("this Arrow stream has been read already");
  Released<ArrowArrayStream> source;
  static_cast<ArrowArrayStream&>(source) = std::exchange(*stream, {});
  const auto check = [&](int status) {
    if (status == 0) return;
    const char* message = source.get_last_error(&source);
    throw InputError("an Arrow stream failed: {}", printable(message ? message : "no cause given"));
  };
  Released<ArrowSchema> schema;
  check(source.get_schema(&source, &schema));
  Table table;
  const auto add_field = [&](const ArrowSchema& field) {
    table.types.push_back(type_of(field));
    if (names) names->emplace_back(field.name ? field.name : "");
  };
  if (std::string_view(schema.format) != "+s") add_field(schema);
  for (int64_t i = 0; i < schema.n_children; ++i) add_field(*schema.children[i]);

  const auto budget = std::make_shared<Budget>(std::numeric_limits<int64_t>::max(), "");
  const auto converted = std::make_shared<Arena>(*budget);
  const auto arrays = std::make_shared<std::vector<std::shared_ptr<ImportedArray>>>();
  table.owners = {converted, arrays};
  while (true) {
    ImportedArray& next = *arrays->emplace_back(std::make_shared<ImportedArray>());
    next.self = arrays->back();
    check(source.get_next(&source, &next.array));
    if (!next.array.release) return table;
    if (next.array.length > 0) table.chunks.push_back(chunk_of(schema, next, *converted));
  }
}

Table side_by_side(std::span<const Table> tables) {
  Table all;
  for (const Table& table : tables) {
    if (table.rows() != tables[0].rows())
      throw InputError("columns of {} and {} rows cannot be one table", tables[0].rows(),
                       table.rows());
    all.types.insert(all.types.end(), table.types.begin(), table.types.end());
    all.owners.insert(all.owners.end(), table.owners.begin(), table.owners.end());
  }
  // For each table, the chunk that it has reached and the rows of it that are used.
  std::vector<std::pair<size_t, int64_t>> places(tables.size());
  for (int64_t left = tables.empty() ? 0 : tables[0].rows(); left > 0;
       left -= all.chunks.back().rows) {
    Chunk& chunk = all.chunks.emplace_back(Chunk{left});
    for (size_t i = 0; i < tables.size(); ++i)
      chunk.rows = std::min(chunk.rows, tables[i].chunks[places[i].first].rows - places[i].second);
    for (size_t i = 0; i < tables.size(); ++i) {
      auto& [index, used] = places[i];
      for (const Column& column : tables[i].chunks[index].columns)
        chunk.columns.push_back(column.from(used));
      used += chunk.rows;
      if (used == tables[i].chunks[index].rows) places[i] = {index + 1, 0};
    }
  }
  return all;
}

}  // namespace sunward::tables
