#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sunward/pool.h"
#include "sunward/systems/tables/plan.h"

namespace sunward::tables {

struct Options {
  /// For what the query builds, its result included. With 0, most of the memory that is free.
  int64_t memory_limit = 0;
  std::string spill_folder;
  /// Variants to use wherever they can run, in place of our choice. Empty leaves the choice to us.
  std::string join;      ///< direct, ranked, hashed, partitioned or merged
  std::string group_by;  ///< direct, hashed, partitioned or sorted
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

struct Result {
  Table table;  ///< Ready for `export_table`.
  std::vector<OperatorReport> operators;
  int64_t peak_bytes = 0;
  int64_t spilled_bytes = 0;
  std::vector<std::string> on_cpu;  ///< In a query for the GPU, what had no CUDA form.
};

/// Of the host's memory.
std::shared_ptr<Budget> budget_for(const Options& options);

/// Throws InputError for one that is unknown.
void check_variants(const Options& options);

/// Throws ValueError, MemoryLimitError or Interrupted.
Result execute(const Plan& plan, Pool& pool, const Options& options = {});

}  // namespace sunward::tables
