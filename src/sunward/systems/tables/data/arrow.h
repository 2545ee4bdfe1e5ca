#pragma once

#include <span>
#include <string>
#include <vector>

#include "sunward/arrow.h"
#include "sunward/systems/tables/data/table.h"

namespace sunward::tables {

/// Reads a stream of record batches, or of one column, to its end, and releases it. Only strings
/// that are not views, and dictionaries, are converted. All else is used where it lies.
Table import_table(ArrowArrayStream* stream, std::vector<std::string>* names = nullptr);

/// The columns of tables that have as many rows, side by side. Nothing is copied.
Table side_by_side(std::span<const Table> tables);

/// A stream of record batches over a table whose chunks are all from an ArrowWriter.
void export_table(Table table, std::vector<std::string> names, ArrowArrayStream* out);

}  // namespace sunward::tables
