#pragma once

#include <vector>

#include "sunward/app/report/page.h"
#include "sunward/core/graph/left_out.h"

// What a bound or a profile did not count. Each takes a list that is not empty.

namespace sunward {

Fact left_out_fact(const std::vector<LeftOut>& left_out);
Sheet left_out_sheet(const std::vector<LeftOut>& left_out);

}  // namespace sunward
