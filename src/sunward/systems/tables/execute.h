#pragma once

#include <string>
#include <vector>

#include "sunward/systems/tables/plan.h"

namespace sunward::tables {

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
