#pragma once

#include "sunward/compiler/schedule/families.h"

// The families for devices, on which a task is a group of threads.

namespace sunward::simt {

// clang-format off
namespace patches { FamilySchedules schedules(); }  // Maps and windows.
namespace rows { FamilySchedules schedules(); }     // Thin contractions too.
namespace contraction { FamilySchedules schedules(); std::vector<std::pair<FewRows, Schedule>> for_few_rows(const Problem&); }
namespace attention { FamilySchedules schedules(); }
namespace paged { FamilySchedules schedules(); }
namespace paged_flash { FamilySchedules schedules(); bool suits(const Problem& problem); }
namespace grouped { FamilySchedules schedules(); }
namespace ordered { FamilySchedules schedules(); }
namespace described { FamilySchedules schedules(); }  // The products of a .gemm file.
// clang-format on

FamilySchedules schedules_of(const Problem& problem);

}  // namespace sunward::simt
