#include "sunward/app/report/sheet.h"

#include <fmt/format.h>

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "sunward/core/base/quantity.h"
#include "sunward/core/base/units.h"
#include "sunward/error.h"

namespace sunward {
namespace {

template <class Format>
Sheet::Cell figure_cell(std::optional<double> value, std::string_view unit, const Format& format) {
  return {value ? format(*value) : "-", value, unit};
}

std::string csv_field(const std::string& text) {
  const bool looks_like_formula = trimmed(text).find_first_of("=+-@") == 0;
  std::ostringstream field;
  field << std::quoted(looks_like_formula ? "'" + text : text, '"', '"');
  return field.str();
}

std::string csv_title(const Sheet& sheet, size_t column) {
  const std::string_view unit = sheet.rows.empty() ? "" : sheet.rows[0][column].unit;
  const std::string& title = sheet.columns[column].title;
  return csv_field(unit.empty() ? title : fmt::format("{} ({})", title, unit));
}

}  // namespace

namespace cell {

Sheet::Cell text(std::string_view users_text) {
  // Quotes and backslashes are escaped only in a name that has something worse in it.
  std::string rest(users_text);
  std::erase_if(rest, [](char c) { return c == '"' || c == '\\'; });
  return {printable(rest) == rest ? std::string(users_text) : printable(users_text)};
}

Sheet::Cell count(std::optional<double> number) {
  return figure_cell(number, "", [](double value) { return fmt::format("{:.0f}", value); });
}

Sheet::Cell seconds(std::optional<double> seconds) {
  return figure_cell(seconds, "s", seconds_text);
}

Sheet::Cell bytes(std::optional<double> bytes) {
  return figure_cell(bytes, "B", [](double value) {
    return bytes_text(static_cast<int64_t>(std::min(value, 9e18)));
  });
}

Sheet::Cell metric(std::optional<double> amount, std::string_view unit) {
  return figure_cell(amount, unit, [&](double value) { return metric_text(value, unit); });
}

Sheet::Cell share(std::optional<double> part, double whole) {
  return figure_cell(part && whole > 0 ? std::optional(100 * *part / whole) : std::nullopt, "%",
                     [](double value) { return share_text(value, 100); });
}

Sheet::Cell ratio(std::optional<double> ratio) {
  return figure_cell(ratio, "", [](double value) { return fmt::format("{:.2f}x", value); });
}

}  // namespace cell

std::string lay_out(const Sheet& sheet, size_t most_rows, size_t most_columns) {
  Table table{sheet.columns};
  table.columns.resize(std::min(table.columns.size(), most_columns));
  for (size_t row = 0; row < std::min(sheet.rows.size(), most_rows); ++row) {
    std::vector<std::string>& texts = table.rows.emplace_back();
    for (size_t i = 0; i < table.columns.size(); ++i) texts.push_back(sheet.rows[row][i].text);
  }
  return heading(sheet.title) + lay_out(table);
}

std::string csv_text(const Sheet& sheet) {
  std::vector<std::string> fields;
  for (size_t i = 0; i < sheet.columns.size(); ++i) fields.push_back(csv_title(sheet, i));
  std::string text = fmt::format("{}\r\n", fmt::join(fields, ","));
  for (const std::vector<Sheet::Cell>& row : sheet.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::optional<double> value = row[i].value;
      fields[i] = value                                          ? fmt::format("{}", *value)
                  : sheet.columns[i].kind == Table::Kind::figure ? ""
                                                                 : csv_field(row[i].text);
    }
    text += fmt::format("{}\r\n", fmt::join(fields, ","));
  }
  return text;
}

}  // namespace sunward
