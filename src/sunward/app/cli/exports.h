#pragma once

#include "sunward/app/report/page.h"
#include "sunward/core/base/files.h"

namespace sunward::cli {

/// --html and --csv.
struct Exports {
  std::string html;
  std::string csv;

  bool any() const { return !html.empty() || !csv.empty(); }
  /// Throws InputError, before any long work, if one cannot be written or is among the inputs.
  void check(const std::vector<std::string>& inputs) const;
  void write(const Page& page) const;
};

}  // namespace sunward::cli
