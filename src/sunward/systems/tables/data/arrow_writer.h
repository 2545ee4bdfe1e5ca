#pragma once

#include <optional>
#include <set>

#include "sunward/systems/tables/data/batch.h"

namespace sunward::tables {

/// Turns one thread's batches into chunks in Arrow's layout. Values go straight to their places.
/// A large chunk shares with the input the bytes of its strings and, if it `shares_runs`, any
/// column whose rows are consecutive there.
class ArrowWriter {
 public:
  ArrowWriter(std::span<const Type> types, Budget& budget, bool shares_runs);

  /// Of the chunk that is open.
  int64_t rows() const { return rows_; }
  /// If not, the open chunk must be closed first.
  bool can_append(const Batch& batch) const;
  /// Gives the bytes that it moved.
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
    int64_t room = 0;  ///< In rows, from `values` on.
    /// Set while all of the open chunk's rows follow one another there. None is written yet.
    std::optional<Column> run;
    const Column* source = nullptr;  ///< Of the last batch, if it is the input's.
  };

  void make_room(Field& field, int64_t rows);
  void write_run(Field& field, Arena& scratch);
  void write(Field& field, const Batch& batch, int column) const;
  static void write_validity(Field& field, int64_t first, Mask valid, int64_t n);
  Column close(Field& field, Arena& scratch);
  const StringBuffers* close_strings(const Field& field, Column written, Arena& scratch);

  std::vector<Field> fields_;
  std::shared_ptr<Arena> arena_;
  std::set<std::shared_ptr<const void>> owners_;
  bool shares_runs_;
  int64_t rows_ = 0;
  int64_t closed_rows_ = 0;
};

}  // namespace sunward::tables
