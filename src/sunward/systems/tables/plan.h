#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "sunward/systems/tables/expressions/expression.h"

// A query is a graph of operators whose columns are numbered. The functions below check what they
// are given, and throw InputError. A plan that several operators read is computed once.

namespace sunward::tables {

struct Node;
using Plan = std::shared_ptr<const Node>;

struct Scan {
  Table table;
};

struct Filter {
  ExpressionPtr predicate;
};

struct Project {
  std::vector<ExpressionPtr> outputs;
};

/// Gives the left columns and then, unless it is a semi or an anti join, the right ones. With no
/// keys, every pair of rows matches.
struct Join {
  bool gives_pairs() const { return type != JoinType::semi && type != JoinType::anti; }

  JoinType type = JoinType::inner;
  std::vector<int> left_keys;
  std::vector<int> right_keys;
  ExpressionPtr predicate;  ///< Optional, over the columns of both sides.
  bool nulls_equal = false;
  bool keeps_order = false;  ///< Of the left rows, and of each one's matches.
};

/// As Query::Total, which lists the functions.
struct Aggregate {
  std::string function;
  ExpressionPtr argument;  ///< `len` has none.
  double parameter = 0;
};

/// Gives the keys and then the aggregates, which are only those that have an Accumulator.
struct GroupBy {
  std::vector<ExpressionPtr> keys;
  std::vector<Aggregate> aggregates;
};

struct SortKey {
  int column = 0;
  bool is_descending = false;
  bool has_nulls_last = false;
};

/// It is stable.
struct Sort {
  std::vector<SortKey> keys;
  int64_t limit = kAllRows;
};

struct Slice {
  int64_t offset = 0;  ///< From the end, if it is negative.
  int64_t length = kAllRows;
};

struct Union {};

/// Adds a last column, which numbers the rows from 0.
struct RowIndex {};

struct Node {
  ExpressionPtr column(int index) const;
  std::vector<ExpressionPtr> columns() const;
  int width() const { return static_cast<int>(types.size()); }

  std::variant<Scan, Filter, Project, Join, GroupBy, Sort, Slice, Union, RowIndex> details;
  std::vector<Plan> inputs;
  std::vector<Type> types;
  std::string label;  ///< For reports.
  int depth = 1;
};

Plan scan(Table table, std::string label = "");
Plan filter(const Plan& input, ExpressionPtr predicate, std::string label = "");
Plan project(const Plan& input, std::vector<ExpressionPtr> outputs, std::string label = "");
Plan join(const Plan& left, const Plan& right, Join how, std::string label = "");
Plan sort(const Plan& input, Sort how, std::string label = "");
Plan slice(const Plan& input, Slice which);
Plan concatenate(std::vector<Plan> inputs);
Plan with_row_index(const Plan& input);

/// Gives the keys and then the aggregates. With no keys there is one group, even of no rows. Counts
/// are int64, and so are sums of integers but uint64's. Means, spreads and quantiles are float64.
/// Groups come in any order or, with `keeps_order`, in that of their first rows.
Plan group_by(const Plan& input, std::vector<ExpressionPtr> keys,
              const std::vector<Aggregate>& aggregates, bool keeps_order = false,
              const std::string& label = "");

}  // namespace sunward::tables
