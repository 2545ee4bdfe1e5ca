#pragma once

#include <span>

#include "sunward/systems/tables/data/table.h"

namespace sunward::tables {

/// Enough rows to hide the cost of a call, and few enough that their vectors stay in cache.
constexpr int64_t kBatchRows = 2048;

/// Rows on their way through a pipeline. A column is read only when something asks for it. Until
/// then, filters and joins move nothing but the numbers of its rows, which all the columns of one
/// table share. Everything lives in the arena, and a copy shares what the original has read.
class Batch {
 public:
  /// Where the batch's rows are in some columns.
  struct Origin {
    int64_t first = 0;
    const Row* rows = nullptr;  ///< Counted from `first`. Null if they are consecutive.
    Mask present = nullptr;     ///< 0 where an outer join found no row.
  };

  /// Adds the bytes that it reads from tables to `bytes_read`.
  Batch(std::span<const Column> columns, Origin origin, int64_t size, Arena& arena,
        int64_t& bytes_read);

  int64_t size() const { return size_; }
  int width() const { return static_cast<int>(slots_.size()); }
  Arena& arena() const { return *arena_; }
  const Origin& origin_of(int column) const { return origins_[slots_[column].origin]; }
  const Column& source_of(int column) const { return *slots_[column].column; }

  const Vector& operator[](int column) const;
  /// It does not read the values.
  Mask validity_of(int column) const;

  /// The given rows, in that order.
  Batch select(const Row* rows, int64_t n) const;
  Batch filter(Mask mask) const;
  /// These columns and then the other's, which has as many rows.
  Batch beside(const Batch& other) const;
  /// For each output, one of these columns or, where that is negative, its vector in `computed`.
  Batch project(std::span<const int> columns, const Vector* computed) const;
  /// Another table's columns, with as many rows.
  Batch sibling(std::span<const Column> columns, Origin origin, int64_t size) const {
    return {columns, origin, size, *arena_, *bytes_read_};
  }

 private:
  struct Slot {
    const Column* column;
    int origin;
    bool is_stored;  ///< In a table, and not computed for this batch.
    Vector vector;   ///< Has no data until it is read.
  };

  template <class T>
  std::span<T> copy_of(std::span<T> items, size_t size) const;

  int64_t size_;
  std::span<Slot> slots_;
  std::span<Origin> origins_;
  Arena* arena_;
  int64_t* bytes_read_;
};

}  // namespace sunward::tables
