#pragma once

#include "sunward/systems/tables/operators/pipeline.h"

// The ways to turn a pipeline into a table. Rows keep their order, and only the columns that are
// needed can be read afterwards.

namespace sunward::tables {

/// It may stop once it has `enough` rows.
Table collect(Pipeline& pipeline, const std::vector<bool>& needed, Operator& charged,
              int64_t enough = kAllRows);

/// One chunk, whose first row can be read even if it has none.
Table collect_contiguous(Pipeline& pipeline, const std::vector<bool>& needed, Operator& charged);

/// The same of a table, but always as a copy.
Table copy_contiguous(const Table& table, const std::vector<bool>& needed, Context& context,
                      Operator& charged);

/// All columns, in Arrow's layout, and in memory that the table keeps alive.
Table collect_arrow(Pipeline& pipeline, Operator& charged, bool shares_runs);

}  // namespace sunward::tables
