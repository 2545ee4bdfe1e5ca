#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "sunward/systems/tables/data/vector.h"

namespace sunward::tables {

class ScatteredRows;

/// The buffers that Arrow's views refer to.
struct StringBuffers {
  std::span<const char* const> starts;
  const int64_t* sizes = nullptr;
};

/// Values where they lie, in Arrow's layout or in a lane. It owns nothing.
struct Column {
  static Column of(const Vector& vector) {
    return {.is_arrow = false, .lane = vector.lane, .data = vector.data, .validity = vector.valid};
  }

  /// Reads `n` values in their lane: those at `first + rows[i]`, or from `first` on if `rows` is
  /// null.
  Vector read(int64_t first, const Row* rows, int64_t n, Arena& arena) const;
  /// Only their validity.
  Mask read_validity(int64_t first, const Row* rows, int64_t n, Arena& arena) const;
  /// Copies them as they are in Arrow's layout, which must not be that of bits.
  void copy_arrow(int64_t first, const Row* rows, int64_t n, void* out) const;
  bool may_have_nulls() const;
  /// The same column without its first rows.
  Column from(int64_t row) const;
  /// The bytes that a value takes here, without those of a long string.
  int width() const;

  bool is_arrow = false;
  Lane lane = Lane::integer;  ///< Unless it is Arrow's.
  TypeId id = TypeId::int64;  ///< If it is Arrow's.
  const void* data = nullptr;
  const uint8_t* validity = nullptr;         ///< Bits for Arrow, and otherwise a Mask.
  int64_t offset = 0;                        ///< Rows to skip in both.
  const StringBuffers* strings = nullptr;    ///< If any view refers to one.
  const ScatteredRows* scattered = nullptr;  ///< If set, the values are its column `place`.
  int place = 0;
  /// Set if it lies in an array of the input, which a result may share.
  const std::weak_ptr<const void>* owner = nullptr;
};

struct Chunk {
  Chunk slice(int64_t first, int64_t count) const;

  int64_t rows = 0;
  std::vector<Column> columns;
};

struct Table {
  int64_t rows() const;
  /// Keeps `count` rows from `first` on, or as many as there are.
  void slice(int64_t first, int64_t count);
  /// Adds the rows of a table that has the same types.
  void append(const Table& other);

  std::vector<Type> types;
  std::vector<Chunk> chunks;
  std::vector<std::shared_ptr<const void>> owners;  ///< Keep the chunks' memory alive.
};

}  // namespace sunward::tables
