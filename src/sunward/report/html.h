#pragma once

#include <string>

#include "sunward/report/reports.h"

namespace sunward {

/// An artifact's report.html: one page with no script, which fetches nothing.
std::string html_text(const OptimizeReport& report);

}  // namespace sunward
