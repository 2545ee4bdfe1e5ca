#include "sunward/app/report/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <sstream>

namespace sunward {
namespace {

constexpr std::string_view kGap = "  ";
constexpr std::string_view kEllipsis = "...";
constexpr size_t kNarrowest = 17;

/// In terminal columns, as fmt's padding counts them.
size_t width_of(std::string_view text) {
  const size_t padded = text.size() + 1;
  return padded - (fmt::formatted_size("{:{}}", text, padded) - text.size());
}

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// The longest start of `text` that fits, and the longest end.
std::string_view head(std::string_view text, size_t width) {
  size_t size = std::min(text.size(), 4 * width);
  while (size > 0 && ((size < text.size() && !starts_character(text[size])) ||
                      width_of(text.substr(0, size)) > width)) {
    --size;
  }
  return text.substr(0, size);
}

std::string_view tail(std::string_view text, size_t width) {
  text.remove_prefix(text.size() - std::min(text.size(), 4 * width));
  while (!text.empty() && (!starts_character(text[0]) || width_of(text) > width)) {
    text.remove_prefix(1);
  }
  return text;
}

/// Breaks at spaces, for text that starts in column `indent` on every line.
std::string wrapped(const std::string& text, size_t indent) {
  std::string lines;
  size_t column = indent;
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ' ');) {
    if (column > indent) {
      const bool fits = column + 1 + width_of(word) <= kLineWidth;
      lines += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    lines += word;
    column += width_of(word);
  }
  return lines;
}

std::vector<size_t> natural_widths(const Table& table) {
  std::vector<size_t> widths;
  for (const Table::Column& column : table.columns) {
    size_t width = width_of(column.title);
    for (const auto& row : table.rows) width = std::max(width, width_of(row[widths.size()]));
    widths.push_back(std::min(width, kLineWidth));
  }
  return widths;
}

/// Takes from the widest columns of one kind until the table fits.
void narrow(const Table& table, Table::Kind kind, std::vector<size_t>& widths) {
  size_t total = std::accumulate(widths.begin(), widths.end(), widths.size() * kGap.size());
  for (; total > kLineWidth; --total) {
    size_t* widest = nullptr;
    for (size_t i = 0; i < widths.size(); ++i) {
      if (table.columns[i].kind != kind) continue;
      if (widths[i] > (widest != nullptr ? *widest : kNarrowest)) widest = &widths[i];
    }
    if (widest == nullptr) return;
    --*widest;
  }
}

std::string fitted(std::string_view text, Table::Kind kind, size_t width) {
  if (kind != Table::Kind::detail || width_of(text) <= width) return shortened(text, width);
  return fmt::format("{}{}", head(text, width - kEllipsis.size()), kEllipsis);
}

std::string row_text(const Table& table, const std::vector<size_t>& widths,
                     const std::vector<std::string>& cells) {
  std::string line;
  for (size_t i = 0; i < cells.size(); ++i) {
    const std::string cell = fitted(cells[i], table.columns[i].kind, widths[i]);
    const std::string padding(widths[i] - width_of(cell), ' ');
    line += kGap;
    line += table.columns[i].kind == Table::Kind::figure ? padding + cell : cell + padding;
  }
  return line.erase(line.find_last_not_of(' ') + 1) + "\n";
}

}  // namespace

std::string shortened(std::string_view text, size_t width) {
  if (width_of(text) <= width) return std::string(text);
  if (width <= kEllipsis.size()) return std::string(head(text, width));
  // Names are often paths, which differ most near the end.
  const size_t room = width - kEllipsis.size();
  return fmt::format("{}{}{}", head(text, room / 4), kEllipsis, tail(text, room - room / 4));
}

std::string heading(std::string_view text) { return shortened(text, kLineWidth) + "\n\n"; }

std::string lay_out(const std::vector<Fact>& facts) {
  size_t width = 0;
  for (const Fact& fact : facts) width = std::max(width, width_of(fact.label));
  std::string text;
  for (const Fact& fact : facts) {
    text += fmt::format("{}{:{}}{}{}\n", kGap, fact.label, width, kGap,
                        wrapped(fact.text, width + 2 * kGap.size()));
  }
  return text;
}

std::string lay_out(const Table& table) {
  std::vector<size_t> widths = natural_widths(table);
  narrow(table, Table::Kind::detail, widths);
  narrow(table, Table::Kind::name, widths);
  std::vector<std::string> titles;
  titles.reserve(widths.size());
  for (const Table::Column& column : table.columns) titles.push_back(column.title);
  std::string text = row_text(table, widths, titles);
  for (const auto& row : table.rows) text += row_text(table, widths, row);
  return text;
}

}  // namespace sunward
