#pragma once

#include <mutex>

#include "sunward/systems/tables/operators/context.h"
#include "sunward/systems/tables/operators/keys.h"

namespace sunward::tables {

/// Finds the rows of a join's build side that have a key. Those are chained, in their order.
class JoinIndex {
 public:
  /// What is known of the other side.
  struct Probes {
    double rows = 0;
    bool look_sorted = false;
  };

  /// The keys must outlive it.
  JoinIndex(std::vector<Vector> keys, int64_t rows, bool nulls_equal, Probes probes,
            Context& context, Operator& charged);

  /// For each key, the first row that has it, or kNoRow.
  Row* find(std::span<const Vector> keys, int64_t n, Arena& arena);
  Row next(Row row) const { return next_[row]; }
  bool is_unique() const { return is_unique_; }
  void describe(OperatorReport& report) const;

 private:
  enum class Variant : uint8_t { direct, ranked, hashed, partitioned, merged };
  static constexpr std::array<std::string_view, 5> kNames{"direct", "ranked", "hashed",
                                                          "partitioned", "merged"};

  std::vector<Vector> keys_from(int64_t row) const;
  bool guess_ranges();
  void measure_ranges(bool nulls_equal);
  /// Gives false, and stops, if a key lies outside ranges that were guessed.
  bool encode();
  Variant choose(const Probes& probes) const;
  void build_direct();
  void build_ranked();
  void build_hashed();
  bool build_partitioned(int64_t room);
  void chain_sorted();
  void chain_into_heads(const std::function<const Row*(int64_t, int64_t, Arena&)>& slots_of);
  bool chains_are_exact();
  void find_ranks(const uint64_t* codes, int64_t n, Row* ranks, Arena& arena) const;
  bool merge(const uint64_t* codes, Mask fits, int64_t n, Row* rows) const;
  bool is_indexed(int64_t row) const { return !indexed_ || indexed_[row]; }

  Context& context_;
  Operator& operator_;
  std::vector<Vector> keys_;
  int64_t rows_;
  Arena arena_;
  Mask indexed_ = nullptr;  ///< The rows that can match.
  std::optional<KeyPacking> packing_;
  uint64_t seed_ = process_seed();
  Array<uint64_t> codes_;
  int64_t distinct_ = -1;  ///< An estimate, if one was needed.
  Variant variant_ = Variant::hashed;
  Array<Row> heads_;       ///< By code, or by its rank.
  Array<uint64_t> ranks_;  ///< For 32 codes: a bit for each that is there, and above those how many
                           ///< came before.
  CodeTable table_;
  std::once_flag hashes_instead_;
  Array<Row> next_;
  std::atomic<bool> is_unique_ = true;
};

}  // namespace sunward::tables
