#include "sunward/systems/tables/data/arrow_writer.h"

#include "sunward/core/base/integers.h"
#include "sunward/systems/tables/data/loops.h"

namespace sunward::tables {
namespace {

/// Chunks start at multiples of this, which aligns them as Arrow asks.
constexpr int64_t kAlignedRows = 8;
constexpr int64_t kMostRoom = 64 * kBatchRows;
/// Fewer rows are copied, so that a small result does not keep a large input alive.
constexpr int64_t kLeastSharedRows = 2 * kBatchRows;

const uint8_t* packed_bits(Mask mask, int64_t n, Arena& arena) {
  auto* bits = arena.make<uint8_t>(n / 8 + 1);
  const auto pack = [&](int64_t byte, int64_t count) {
    uint64_t flags = 0;
    std::memcpy(&flags, mask + 8 * byte, count);
    bits[byte] = flags * 0x0102040810204080 >> 56;
  };
  for (int64_t byte = 0; byte < n / 8; ++byte) pack(byte, 8);
  pack(n / 8, n % 8);
  return bits;
}

template <class To>
void write_integers(const Vector& vector, int64_t n, void* out) {
  if (vector.lane == Lane::wide) {
    std::copy_n(vector.as<Wide>(), n, static_cast<To*>(out));
    return;
  }
  fill_with(static_cast<To*>(out), n,
            [values = vector.as<int64_t>()](int64_t i) { return static_cast<To>(values[i]); });
}

void write_numbers(const Type& type, const Vector& vector, int64_t n, void* out) {
  if (type.id == TypeId::float32) {
    fill_with(static_cast<float*>(out), n,
              [values = vector.as<double>()](int64_t i) { return static_cast<float>(values[i]); });
  } else if (type.bits() == 8 * width_of(vector.lane)) {
    std::memcpy(out, vector.data, n * width_of(vector.lane));
  } else {
    switch (type.bits()) {
      case 8: return write_integers<int8_t>(vector, n, out);
      case 16: return write_integers<int16_t>(vector, n, out);
      case 32: return write_integers<int32_t>(vector, n, out);
      case 64: return write_integers<int64_t>(vector, n, out);
      default: return write_integers<Wide>(vector, n, out);
    }
  }
}

/// Turns texts into Arrow's views, in place, and copies the long ones.
const StringBuffers* write_strings(Text* texts, int64_t n, Arena& arena) {
  constexpr size_t kMostBuffers = 64;
  constexpr int64_t kMostBytes = std::numeric_limits<int32_t>::max();
  int64_t left = 0;
  for (int64_t i = 0; i < n; ++i) left += texts[i].is_inline() ? 0 : texts[i].size();
  if (left == 0) return nullptr;
  auto* starts = arena.make<char*>(kMostBuffers);
  auto* sizes = arena.make<int64_t>(kMostBuffers);
  size_t count = 0;
  int64_t room = 0;
  for (int64_t i = 0; i < n; ++i) {
    constexpr int kAhead = 16;
    if (i + kAhead < n) __builtin_prefetch(texts[i + kAhead].data());
    if (texts[i].is_inline()) continue;
    const int64_t size = texts[i].size();
    if (size > room) {
      if (count == kMostBuffers) throw InputError("a batch of strings is over 64 GiB");
      room = std::min(left, kMostBytes);
      starts[count] = arena.make<char>(room);
      sizes[count++] = 0;
    }
    int64_t& used = sizes[count - 1];
    std::memcpy(starts[count - 1] + used, texts[i].data(), size);
    texts[i].tail = (count - 1) | used << 32;
    used += size;
    room -= size;
    left -= size;
  }
  return new (arena.make<StringBuffers>(1)) StringBuffers{{starts, count}, sizes};
}

const Column* input_behind(const Batch& batch, int column) {
  return batch.source_of(column).owner ? &batch.source_of(column) : nullptr;
}

}  // namespace

ArrowWriter::ArrowWriter(std::span<const Type> types, Budget& budget, bool shares_runs)
    : arena_(std::make_shared<Arena>(budget)), owners_{arena_}, shares_runs_(shares_runs) {
  for (const Type& type : types)
    fields_.push_back({type, Array<uint8_t>(budget), Array<uint8_t>(budget)});
}

bool ArrowWriter::can_append(const Batch& batch) const {
  for (int i = 0; i < batch.width() && rows_ > 0; ++i) {
    const Field& field = fields_[i];
    if (field.source != input_behind(batch, i)) return false;
    if (!field.run && rows_ + batch.size() > field.room) return false;
  }
  return true;
}

/// The room doubles with the rows so far, so a small result wastes little.
void ArrowWriter::make_room(Field& field, int64_t rows) {
  if (rows <= field.room) return;
  field.room = sunward::round_up(std::max(rows, std::min(closed_rows_, kMostRoom)), kAlignedRows);
  field.values = arena_->make<std::byte>(field.room * (field.type.bits() / 8));
}

int64_t ArrowWriter::append(const Batch& batch) {
  const int64_t n = batch.size();
  int64_t bits = 0;
  for (int i = 0; i < batch.width(); ++i) {
    Field& field = fields_[i];
    field.source = input_behind(batch, i);
    const Batch::Origin& origin = batch.origin_of(i);
    if (shares_runs_ && field.source && !origin.rows && !origin.present) {
      if (rows_ == 0) field.run = field.source->from(origin.first);
      if (field.run && field.run->offset + rows_ == field.source->offset + origin.first) continue;
    }
    make_room(field, rows_ + n);
    if (field.run) write_run(field, batch.arena());
    write(field, batch, i);
    bits += n * field.type.bits() * (field.source ? 2 : 1);
  }
  rows_ += n;
  return bits / 8;
}

void ArrowWriter::write_run(Field& field, Arena& scratch) {
  const Column run = std::exchange(field.run, std::nullopt).value();
  if (run.id == TypeId::boolean) {
    field.booleans.resize(rows_);
    std::memcpy(field.booleans.data(), run.read(0, nullptr, rows_, scratch).data, rows_);
  } else {
    run.copy_arrow(0, nullptr, rows_, field.values);
  }
  write_validity(field, 0, run.read_validity(0, nullptr, rows_, scratch), rows_);
}

void ArrowWriter::write(Field& field, const Batch& batch, int column) const {
  const int64_t n = batch.size();
  std::byte* out = field.values + rows_ * (field.type.bits() / 8);
  if (field.type.id == TypeId::boolean) {
    field.booleans.resize(rows_ + n);
    std::memcpy(field.booleans.data() + rows_, batch[column].data, n);
  } else if (field.source) {
    field.source->copy_arrow(batch.origin_of(column).first, batch.origin_of(column).rows, n, out);
  } else {
    write_numbers(field.type, batch[column], n, out);
  }
  write_validity(field, rows_, batch.validity_of(column), n);
}

void ArrowWriter::write_validity(Field& field, int64_t first, Mask valid, int64_t n) {
  const bool has_nulls = count_ones(valid, n) < n;
  if (has_nulls || !field.valid.empty()) field.valid.grow(first + n, 1);
  if (!has_nulls) return;
  std::memcpy(field.valid.data() + first, valid, n);
  // Consumers may check the values under nulls: a view's buffer, or a time's range.
  const int64_t width = field.type.bits() / 8;
  if (width < 16 && field.type.format[0] != 't') return;
  auto* words = reinterpret_cast<uint32_t*>(field.values + first * width);
  const int shift = static_cast<int>(width / 8);  // From a word of four bytes to its row.
  for (int64_t i = 0; i < n << shift; ++i) words[i] &= -uint32_t{valid[i >> shift]};
}

Chunk ArrowWriter::close(Arena& scratch) {
  Chunk chunk{rows_};
  for (Field& field : fields_) chunk.columns.push_back(close(field, scratch));
  closed_rows_ += std::exchange(rows_, 0);
  return chunk;
}

Column ArrowWriter::close(Field& field, Arena& scratch) {
  if (field.run && rows_ >= kLeastSharedRows) {
    owners_.insert(field.run->owner->lock());
    return std::exchange(field.run, std::nullopt).value();
  }
  const Arena::Scope scope(scratch);
  make_room(field, rows_);
  if (field.run) write_run(field, scratch);
  Column column{.is_arrow = true, .id = field.type.id, .data = field.values};
  if (!field.valid.empty()) column.validity = packed_bits(field.valid.data(), rows_, *arena_);
  if (column.id == TypeId::boolean)
    column.data = packed_bits(field.booleans.data(), rows_, *arena_);
  if (column.id == TypeId::text) column.strings = close_strings(field, column, scratch);
  const int64_t taken = sunward::round_up(rows_, kAlignedRows);
  field.values += taken * (field.type.bits() / 8);
  field.room -= taken;
  field.valid.resize(0);
  return column;
}

const StringBuffers* ArrowWriter::close_strings(const Field& field, Column written,
                                                Arena& scratch) {
  auto* texts = reinterpret_cast<Text*>(field.values);
  if (!field.source) return write_strings(texts, rows_, *arena_);
  written.strings = field.source->strings;
  if (!written.strings) return nullptr;
  // A consumer's work on a chunk grows with the buffers that it lists.
  if (rows_ >= std::max(kLeastSharedRows, 32 * std::ssize(written.strings->starts))) {
    owners_.insert(field.source->owner->lock());
    return written.strings;
  }
  std::copy_n(written.read(0, nullptr, rows_, scratch).as<Text>(), rows_, texts);
  return write_strings(texts, rows_, *arena_);
}

}  // namespace sunward::tables
