#pragma once

#include <optional>

#include "sunward/systems/tables/data/scattered_rows.h"
#include "sunward/systems/tables/operators/join.h"

namespace sunward::tables {

/// The rows that a join indexes, as one chunk. Their keys are copied at once. Their other columns,
/// the payload, are either copied early, or read late from the scanned table, match by match.
class BuildSide {
 public:
  BuildSide(JoinSide& side, const std::vector<int>& keys, double expected_rows, Operator& charged);

  int64_t rows() const { return rows_; }
  int width() const { return static_cast<int>(columns_.size()); }
  /// The payload cannot be read while it awaits its choice.
  std::span<const Column> columns() const { return is_revised_ ? revised_ : columns_; }

  bool awaits_choice() const { return variant_ == Variant::open; }
  /// Takes the number of pairs that the join is expected to make.
  void choose(double pairs);
  /// Copies a late payload after all, on this thread, once the pairs are far more than expected.
  void note_pairs(int64_t pairs, Worker& worker);
  void describe(OperatorReport& report) const;

 private:
  enum class Variant : uint8_t { none, in_place, open, early, late };

  void collect_with_addresses(Pipeline& pipeline, std::vector<bool> needed);
  void address_all_rows();
  void take_columns(const Table& table, const std::vector<bool>& which);
  void scatter_payload();

  Context& context_;
  Operator& operator_;
  Variant variant_ = Variant::none;
  std::vector<Type> types_;
  int64_t rows_ = 0;
  std::vector<Column> columns_;
  std::vector<std::shared_ptr<const void>> owners_;
  Table source_;
  std::vector<int> stored_;  ///< For a column of the payload, its place in the source. Else -1.
  const int64_t* addresses_ = nullptr;  ///< Null while the rows are all of the source's.
  std::optional<ScatteredRows> scattered_;
  std::optional<double> match_rate_;
  std::atomic<int64_t> pairs_ = 0;
  std::vector<Column> revised_;
  std::atomic<bool> is_revised_ = false;
};

}  // namespace sunward::tables
