#include "sunward/systems/tables/data/batch.h"

namespace sunward::tables {

template <class T>
std::span<T> Batch::copy_of(std::span<T> items, size_t size) const {
  T* copy = arena_->make<T>(static_cast<int64_t>(size));
  std::copy_n(items.begin(), std::min(size, items.size()), copy);
  return {copy, size};
}

Batch::Batch(std::span<const Column> columns, Origin origin, int64_t size, Arena& arena,
             int64_t& bytes_read)
    : size_(size), arena_(&arena), bytes_read_(&bytes_read) {
  slots_ = copy_of(slots_, columns.size());
  origins_ = copy_of(std::span(&origin, 1), 1);
  for (size_t i = 0; i < columns.size(); ++i) slots_[i] = {&columns[i], 0, true};
}

const Vector& Batch::operator[](int column) const {
  Slot& slot = slots_[column];
  if (slot.vector.data) return slot.vector;
  const Origin& origin = origins_[slot.origin];
  slot.vector = slot.column->read(origin.first, origin.rows, size_, *arena_);
  slot.vector.valid = both(slot.vector.valid, origin.present, size_, *arena_);
  if (slot.is_stored) *bytes_read_ += size_ * slot.column->width();
  return slot.vector;
}

Mask Batch::validity_of(int column) const {
  if (const Vector& known = slots_[column].vector; known.data) return known.valid;
  const Origin& origin = origin_of(column);
  return both(source_of(column).read_validity(origin.first, origin.rows, size_, *arena_),
              origin.present, size_, *arena_);
}

Batch Batch::select(const Row* rows, int64_t n) const {
  Batch result = *this;
  result.size_ = n;
  result.slots_ = copy_of(slots_, slots_.size());
  result.origins_ = copy_of(origins_, origins_.size());
  uint8_t* is_used = filled_mask(false, std::ssize(origins_), *arena_);
  for (Slot& slot : result.slots_) {
    slot.vector = {};
    is_used[slot.origin] = 1;
  }
  for (size_t i = 0; i < origins_.size(); ++i) {
    Origin& origin = result.origins_[i];
    if (!is_used[i]) continue;
    if (origin.present)
      origin.present = gather({Lane::boolean, origin.present}, rows, n, *arena_).as<uint8_t>();
    Row* composed = origin.rows ? arena_->make<Row>(n) : nullptr;
    if (composed) gather(origin.rows, sizeof(Row), rows, n, composed);
    origin.rows = composed ? composed : rows;
  }
  return result;
}

Batch Batch::filter(Mask mask) const {
  if (!mask) return *this;
  Row* rows = arena_->make<Row>(size_ + 8);
  const int64_t n = rows_of(mask, size_, rows);
  return n == size_ ? *this : select(rows, n);
}

Batch Batch::beside(const Batch& other) const {
  Batch result = *this;
  result.slots_ = copy_of(slots_, slots_.size() + other.slots_.size());
  result.origins_ = copy_of(origins_, origins_.size() + other.origins_.size());
  std::ranges::copy(other.origins_, result.origins_.begin() + std::ssize(origins_));
  for (size_t i = 0; i < other.slots_.size(); ++i) {
    Slot& slot = result.slots_[slots_.size() + i] = other.slots_[i];
    slot.origin += static_cast<int>(origins_.size());
  }
  return result;
}

Batch Batch::project(std::span<const int> columns, const Vector* computed) const {
  Batch result = *this;
  result.slots_ = copy_of(std::span<Slot>(), columns.size());
  result.origins_ = copy_of(origins_, origins_.size() + 1);
  result.origins_.back() = {};
  for (size_t i = 0; i < columns.size(); ++i)
    result.slots_[i] = columns[i] >= 0
                           ? slots_[columns[i]]
                           : Slot{new (arena_->make<Column>(1)) Column(Column::of(computed[i])),
                                  static_cast<int>(origins_.size()), false, computed[i]};
  return result;
}

}  // namespace sunward::tables
