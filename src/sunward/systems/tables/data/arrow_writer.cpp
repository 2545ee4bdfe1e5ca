#include "sunward/systems/tables/data/arrow_writer.h"

#include "sunward/core/base/integers.h"

namespace sunward::tables {
namespace {

/// Chunks start at multiples of this, which aligns them as Arrow asks.
constexpr int64_t kAlignedRows = 8;
constexpr int64_t kMostRoom = 64 * kBatchRows;
/// Fewer strings are copied, so that a small result does not keep a large input alive.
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
#pragma omp simd
  for (int64_t i = 0; i < n; ++i)
    static_cast<To*>(out)[i] = static_cast<To>(vector.as<int64_t>()[i]);
}

void write_numbers(const Type& type, const Vector& vector, int64_t n, void* out) {
  if (type.id == TypeId::float32) {
    std::copy_n(vector.as<double>(), n, static_cast<float*>(out));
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

const StringBuffers* shareable_strings(const Batch& batch, int column) {
  const StringBuffers* strings = batch.source_of(column).strings;
  return strings && !strings->owner.expired() ? strings : nullptr;
}

}  // namespace

ArrowWriter::ArrowWriter(std::span<const Type> types, Budget& budget)
    : arena_(std::make_shared<Arena>(budget)), owners_{arena_} {
  for (const Type& type : types)
    fields_.push_back({type, Array<uint8_t>(budget), Array<uint8_t>(budget)});
}

bool ArrowWriter::can_append(const Batch& batch) const {
  if (rows_ == 0) return true;
  for (int i = 0; i < batch.width(); ++i)
    if (fields_[i].shared != shareable_strings(batch, i)) return false;
  return rows_ + batch.size() <= room_;
}

/// The room doubles with the rows so far, so a small result wastes little.
void ArrowWriter::make_room(int64_t n) {
  room_ = sunward::round_up(std::max(n, std::min(closed_rows_, kMostRoom)), kAlignedRows);
  for (Field& field : fields_)
    field.values = arena_->make<std::byte>(room_ * (field.type.bits() / 8));
}

int64_t ArrowWriter::append(const Batch& batch) {
  const int64_t n = batch.size();
  if (rows_ + n > room_) make_room(n);
  int64_t bits = 0;
  for (int i = 0; i < batch.width(); ++i) {
    Field& field = fields_[i];
    field.shared = shareable_strings(batch, i);
    append(field, field.shared ? batch.views_of(i) : batch[i], n);
    bits += n * field.type.bits();
  }
  rows_ += n;
  return bits / 8;
}

void ArrowWriter::append(Field& field, const Vector& vector, int64_t n) const {
  const bool has_nulls = count_ones(vector.valid, n) < n;
  if (has_nulls || !field.valid.empty()) field.valid.grow(rows_ + n, 1);
  if (has_nulls) std::memcpy(field.valid.data() + rows_, vector.valid, n);
  const int64_t width = field.type.bits() / 8;
  if (width == 0) {
    field.booleans.resize(rows_ + n);
    std::memcpy(field.booleans.data() + rows_, vector.data, n);
    return;
  }
  std::byte* out = field.values + rows_ * width;
  write_numbers(field.type, vector, n, out);
  // Consumers may check the values under nulls: a view's buffer, or a time's range.
  if (!has_nulls || (width < 16 && field.type.format[0] != 't')) return;
  auto* words = reinterpret_cast<uint32_t*>(out);
  const int shift = static_cast<int>(width / 8);  // From a word of four bytes to its row.
  for (int64_t i = 0; i < n << shift; ++i) words[i] &= -uint32_t{vector.valid[i >> shift]};
}

Chunk ArrowWriter::close(Arena& scratch) {
  Chunk chunk{rows_};
  const int64_t taken = sunward::round_up(rows_, kAlignedRows);
  for (Field& field : fields_) {
    chunk.columns.push_back(close(field, scratch));
    field.values += taken * (field.type.bits() / 8);
    field.valid.resize(0);
  }
  room_ -= taken;
  closed_rows_ += std::exchange(rows_, 0);
  return chunk;
}

Column ArrowWriter::close(Field& field, Arena& scratch) {
  Column column{
      .is_arrow = true, .id = field.type.id, .data = field.values, .strings = field.shared};
  if (!field.valid.empty()) column.validity = packed_bits(field.valid.data(), rows_, *arena_);
  if (column.id == TypeId::boolean)
    column.data = packed_bits(field.booleans.data(), rows_, *arena_);
  if (column.id != TypeId::text) return column;
  // A consumer's work on a chunk grows with the buffers that it lists.
  if (field.shared && rows_ >= std::max(kLeastSharedRows, 32 * std::ssize(field.shared->starts))) {
    owners_.insert(field.shared->owner.lock());
    return column;
  }
  auto* texts = reinterpret_cast<Text*>(field.values);
  if (field.shared) {
    const Arena::Scope scope(scratch);
    std::copy_n(column.read(0, nullptr, rows_, scratch).as<Text>(), rows_, texts);
  }
  column.strings = write_strings(texts, rows_, *arena_);
  return column;
}

}  // namespace sunward::tables
