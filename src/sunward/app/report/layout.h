#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Facts and tables, and their form on a terminal. All text in them is already printable.

namespace sunward {

constexpr size_t kLineWidth = 100;

struct Fact {
  std::string label;
  std::string text;
};

struct Table {
  enum class Kind : uint8_t {
    word,
    name,    ///< May lose its middle to make the table fit.
    detail,  ///< May lose its end, before any name is shortened.
    figure,  ///< Aligned right.
  };
  struct Column {
    std::string title;
    Kind kind = Kind::word;
  };

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

/// Both are indented, and fit in kLineWidth unless a single word of a fact does not.
std::string lay_out(const std::vector<Fact>& facts);
std::string lay_out(const Table& table);

/// One line, and an empty one.
std::string heading(std::string_view text);

/// `text`, without as much of its middle as it takes to fit in `width` columns.
std::string shortened(std::string_view text, size_t width);

}  // namespace sunward
