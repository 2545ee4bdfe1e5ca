#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sunward/arrow.h"
#include "sunward/error.h"
#include "sunward/pool.h"

// Relational operators over Arrow's C streams, which choose their variants as a query runs. They
// need neither Polars nor Arrow's library. docs/systems/tables.md lists functions and variants.

namespace sunward::tables {

/// A value that a query cannot compute, such as a decimal that overflows.
class ValueError : public InputError {
 public:
  using InputError::InputError;
};

/// A query needs more memory than it may have.
class MemoryLimitError : public InputError {
 public:
  using InputError::InputError;
};

struct Options {
  /// For what the query builds, its result included. With 0, most of the memory that is free.
  int64_t memory_limit = 0;
  std::string spill_folder;
  /// Variants to use wherever they can run, in place of our choice. Empty leaves the choice to us.
  std::string join;         ///< direct, ranked, hashed, partitioned or merged
  std::string group_by;     ///< direct, hashed, partitioned or sorted
  std::string payloads;     ///< early or late
  std::string sort;         ///< packed, prefix or top-k
  std::string expressions;  ///< interpreted, or fused, which waits for the compiler
  /// Asked now and then, on the caller's thread. True ends the query with Interrupted.
  std::function<bool()> should_stop;
};

/// What one operator did. A column is read when it is first needed, at the cost of that operator.
struct OperatorReport {
  std::string name;
  std::string label;
  std::string variant;
  std::string statistics;  ///< What the variant was chosen from.
  int64_t rows_in = 0;
  int64_t rows_out = 0;
  int64_t bytes = 0;        ///< Read from tables and written to them.
  int64_t table_bytes = 0;  ///< Of what it looks up at random.
  double seconds = 0;       ///< Summed over the threads.
  bool is_on_gpu = false;
};

enum class JoinType : uint8_t { inner, left, full, semi, anti };

constexpr int64_t kAllRows = std::numeric_limits<int64_t>::max();

/// Null, a number or a string. A decimal is in units of its last digit, and a boolean is 0 or 1.
using Scalar = std::variant<std::monostate, __int128_t, double, std::string>;

/// A function of one row. Types are Arrow's formats, such as "l", "g", "b", "d:38,2" or "tdD".
class Value {
 public:
  /// The column of that name.
  Value(std::string name);
  Value(const char* name) : Value(std::string(name)) {}
  static Value literal(Scalar value, std::string type);
  /// `type` is the result's. No argument is converted: that is what the function "cast" is for.
  static Value call(std::string function, std::string type, std::vector<Value> arguments,
                    std::vector<Scalar> constants = {});

 private:
  friend class ValueBinder;
  struct Recipe;
  explicit Value(Recipe recipe);

  std::shared_ptr<const Recipe> recipe_;
};

struct Node;

/// Rows that are yet to be computed, in named columns. Each function checks what it is given, and
/// throws InputError. A query that several operators read is computed once.
class Query {
 public:
  struct Named {
    std::string name;
    Value value;
  };
  /// Counts are "l", and so are sums of integers but "L". Means, spreads and quantiles are "g".
  struct Total {
    std::string name;
    /// One of len, count, sum, mean, min, max, nan_min, nan_max, first, last, first_valid,
    /// last_valid, var, std, quantile, nearest_quantile and n_unique.
    std::string function;
    std::optional<Value> argument;  ///< `len` has none.
    /// What var and std take from the count, the quantile, or 1 if n_unique skips nulls.
    double parameter = 0;
  };
  struct Order {
    std::string column;
    bool is_descending = false;
    bool has_nulls_last = false;
  };
  struct Match {
    std::string left;
    std::string right;
  };

  /// Reads a stream to its end, and releases it. Its arrays are used where they lie, and are
  /// released once no query and no result needs them.
  static Query scan(ArrowArrayStream* stream);
  /// The rows of each in turn. They must have the same names and types.
  static Query concatenate(const std::vector<Query>& parts);

  Query filter(const Value& predicate) const;
  Query select(const std::vector<Named>& outputs) const;
  /// Gives these columns and then, unless it is a semi or an anti join, those of `right`, with
  /// "_right" after a name that is taken. The predicate sees both. With no keys, all pairs match.
  Query join(const Query& right, const std::vector<Match>& keys, JoinType type = JoinType::inner,
             const std::optional<Value>& predicate = {}) const;
  /// Gives the keys and then the totals, with the groups in any order. With no keys there is one
  /// group, and with no totals it gives the distinct keys.
  Query group_by(const std::vector<std::string>& keys, const std::vector<Total>& totals) const;
  /// It is stable, and keeps the first `limit` rows.
  Query sort(const std::vector<Order>& keys, int64_t limit = kAllRows) const;
  /// A negative offset counts from the end.
  Query slice(int64_t offset, int64_t length = kAllRows) const;

  const std::vector<std::string>& names() const { return names_; }

  /// Makes `out` a stream of record batches, which the caller releases. Strings are views ("vu").
  /// Throws ValueError, MemoryLimitError or Interrupted, and then leaves `out` alone.
  std::vector<OperatorReport> run(Pool& pool, ArrowArrayStream* out,
                                  const Options& options = {}) const;

 private:
  Query(std::shared_ptr<const Node> plan, std::vector<std::string> names);

  std::shared_ptr<const Node> plan_;
  std::vector<std::string> names_;
};

}  // namespace sunward::tables
