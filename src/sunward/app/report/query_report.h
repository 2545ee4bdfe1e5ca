#pragma once

#include <string>
#include <vector>

#include "sunward/app/report/page.h"
#include "sunward/systems/tables/execute.h"

namespace sunward {

/// Of `sunward query --explain`.
struct QueryReport {
  Machine machine;
  double seconds = 0;  ///< Of the whole query, with planning and reading files.
  int64_t rows = 0;
  int64_t peak_bytes = 0;
  int64_t spilled_bytes = 0;
  std::vector<tables::OperatorReport> operators;
  std::vector<std::string> lacks;  ///< What ran in Polars.
  std::string gpu;                 ///< Its name, if the query was for one.
  double gpu_bytes_per_second = 0;
  std::vector<std::string> on_cpu;  ///< What had no CUDA form.
};

std::string terminal_text(const QueryReport& report);
std::string json_text(const QueryReport& report);
Page page_of(const QueryReport& report);

}  // namespace sunward
