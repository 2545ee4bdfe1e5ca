#include "sunward/app/report/left_out_view.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/core/base/units.h"
#include "sunward/error.h"

namespace sunward {

Fact left_out_fact(const std::vector<LeftOut>& left_out) {
  constexpr size_t kMostNamed = 6;
  std::vector<std::string> names;
  for (const LeftOut& own : left_out) {
    std::string name = printable(own.operation);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  if (names.size() > kMostNamed) {
    names.resize(kMostNamed);
    names.emplace_back("others");
  }
  return {"Left out",
          fmt::format("{} ({}); the bound is that of the rest",
                      count_text(std::ssize(left_out), "operator"), fmt::join(names, ", "))};
}

Sheet left_out_sheet(const std::vector<LeftOut>& left_out) {
  using enum Table::Kind;
  Sheet sheet{"Left out of the bound", {{"Layer", name}, {"Operation", word}, {"Why", detail}}};
  for (const LeftOut& own : left_out)
    sheet.rows.push_back(
        {cell::text(own.layer), cell::text(own.operation), cell::text(own.reason)});
  return sheet;
}

}  // namespace sunward
