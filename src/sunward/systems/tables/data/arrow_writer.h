#pragma once

#include <set>

#include "sunward/systems/tables/data/batch.h"

namespace sunward::tables {

/// Turns one thread's batches into chunks in Arrow's layout. Values go straight to their places.
/// Where a chunk takes many strings from one of the input's arrays, it shares their bytes.
class ArrowWriter {
 public:
  ArrowWriter(std::span<const Type> types, Budget& budget);

  /// Of the chunk that is open.
  int64_t rows() const { return rows_; }
  /// If not, the open chunk must be closed first.
  bool can_append(const Batch& batch) const;
  /// Gives the bytes that it wrote.
  int64_t append(const Batch& batch);
  Chunk close(Arena& scratch);
  /// What keeps the chunks' memory alive.
  const std::set<std::shared_ptr<const void>>& owners() const { return owners_; }

 private:
  struct Field {
    Type type;
    Array<uint8_t> valid;     ///< Empty until a null comes.
    Array<uint8_t> booleans;  ///< They are packed when the chunk closes.
    std::byte* values = nullptr;
    const StringBuffers* shared = nullptr;  ///< If set, the values are views of these.
  };

  void make_room(int64_t n);
  void append(Field& field, const Vector& vector, int64_t n) const;
  Column close(Field& field, Arena& scratch);

  std::vector<Field> fields_;
  std::shared_ptr<Arena> arena_;
  std::set<std::shared_ptr<const void>> owners_;
  int64_t rows_ = 0;
  int64_t room_ = 0;  ///< In rows, from the start of the open chunk.
  int64_t closed_rows_ = 0;
};

}  // namespace sunward::tables
