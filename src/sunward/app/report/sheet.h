#pragma once

#include <optional>

#include "sunward/app/report/layout.h"

namespace sunward {

/// A table whose figures keep their values, to be sorted and exported.
struct Sheet {
  struct Cell {
    std::string text;  ///< Printable.
    std::optional<double> value;
    std::string_view unit;  ///< Of the value.
  };

  std::string title;
  std::vector<Table::Column> columns;
  std::vector<std::vector<Cell>> rows;
};

// A figure that is absent shows as "-".
namespace cell {
Sheet::Cell text(std::string_view users_text);
Sheet::Cell count(std::optional<double> number);
Sheet::Cell seconds(std::optional<double> seconds);
Sheet::Cell bytes(std::optional<double> bytes);
Sheet::Cell metric(std::optional<double> amount, std::string_view unit);
Sheet::Cell share(std::optional<double> part, double whole = 1);
Sheet::Cell ratio(std::optional<double> ratio);
}  // namespace cell

/// Under its title, with at most so many rows, and no more than its first columns.
std::string lay_out(const Sheet& sheet, size_t most_rows = SIZE_MAX,
                    size_t most_columns = SIZE_MAX);

/// Figures are plain numbers, with their units in the header. No text is a formula.
std::string csv_text(const Sheet& sheet);

}  // namespace sunward
