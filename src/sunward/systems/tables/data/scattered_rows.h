#pragma once

#include "sunward/systems/tables/data/table.h"

namespace sunward::tables {

/// Some rows of a table, which stay in its chunks but read as the rows of one.
class ScatteredRows {
 public:
  static int64_t address_of(int64_t chunk, int64_t row) { return chunk << 32 | row; }
  /// Whether its rows have addresses, and its chunks are few enough to sort each batch by them.
  static bool can_address(const Table& table);

  /// The table and the addresses must outlive it.
  ScatteredRows(const Table& table, const int64_t* addresses)
      : table_(table), addresses_(addresses) {}

  Column column(int place) const {
    return {.lane = lane_of(table_.types[place]), .scattered = this, .place = place};
  }
  /// As Column::read.
  Vector read(int place, int64_t first, const Row* rows, int64_t n, Arena& arena) const;
  bool may_have_nulls(int place) const;

 private:
  /// `chunks` never falls.
  Vector read_in_order(int place, Lane lane, const Row* chunks, const Row* rows, int64_t n,
                       Arena& arena) const;

  const Table& table_;
  const int64_t* addresses_;
};

}  // namespace sunward::tables
