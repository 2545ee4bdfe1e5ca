#include <fmt/format.h>

#include <algorithm>

#include "sunward/analysis/measure/timing.h"
#include "sunward/app/report/views.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

using enum Table::Kind;

Table port_table(const RunReport& report) {
  Table table{{{"Tensor", word}, {"Name", name}, {"Type", name}, {"Values", name}}};
  for (const Port& port : report.inputs) {
    const bool made_up = std::ranges::count(report.made_up_inputs, port.name) > 0;
    table.rows.push_back({"input", printable(port.name), describe(port.type, port.dims),
                          made_up ? "made up" : "given"});
  }
  const std::string fate =
      report.output_file ? "in " + printable(report.output_file->string()) : "not kept";
  for (const Port& port : report.outputs) {
    table.rows.push_back({"output", printable(port.name), describe(port.type, port.dims), fate});
  }
  return table;
}

}  // namespace

std::string terminal_text(const RunReport& report) {
  const std::vector<Fact> facts{
      {"Time", fmt::format("{} {}, on {}", seconds_text(median(report.samples)), report.timing,
                           report.device.empty() ? count_text(report.threads, "thread")
                                                 : printable(report.device) + ", without copies")},
      {"Spread", fmt::format("{} to {} over {}", seconds_text(quantile(report.samples, 0)),
                             seconds_text(quantile(report.samples, 1)),
                             count_text(std::ssize(report.samples), "sample"))}};
  return heading(printable(report.artifact.string())) + lay_out(facts) + "\n" +
         lay_out(port_table(report));
}

}  // namespace sunward
