#include "sunward/app/report/query_report.h"

#include "sunward/app/report/document.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

/// An operator's time beside the least that its bytes allow.
struct OperatorCost {
  double seconds;
  double bound_seconds;
  std::string cause;
};

const Memory& nearest_that_holds(const Machine& machine, int64_t bytes) {
  for (const Memory& memory : machine.memories)
    if (static_cast<double>(bytes) <= memory.capacity()) return memory;
  return machine.memories.back();
}

double seconds_of(const tables::OperatorReport& one, const QueryReport& report) {
  return one.is_on_gpu ? one.seconds : one.seconds / report.machine.threads;
}

OperatorCost cost_on_gpu(const tables::OperatorReport& one, double bytes_per_second) {
  constexpr int64_t kFewRowsForAGpu = 1 << 20;
  const double bound = static_cast<double>(one.bytes) / bytes_per_second;
  const char* cause = one.name == "compile"                            ? "the compiler"
                      : one.name == "upload" || one.name == "download" ? "the host's link"
                      : 2 * bound >= one.seconds                       ? "GPU memory bandwidth"
                      : one.rows_in < kFewRowsForAGpu                  ? "overhead"
                                                                       : "random accesses";
  return {one.seconds, bound, cause};
}

OperatorCost operator_cost(const tables::OperatorReport& one, const QueryReport& report) {
  if (one.is_on_gpu) return cost_on_gpu(one, report.gpu_bytes_per_second);
  const Machine& machine = report.machine;
  const double seconds = seconds_of(one, report);
  const Memory& source = nearest_that_holds(machine, one.bytes);
  const double bound = static_cast<double>(one.bytes) /
                       std::max(source.bytes_per_second, source.read_bytes_per_second);
  if (2 * bound >= seconds && bound > 0) return {seconds, bound, source.name + " bandwidth"};
  // Each core looks up rows in the whole table, so its own L2 has to hold all of it.
  const bool misses = machine.memories.size() > 1 && one.table_bytes > machine.memories[1].bytes;
  if (misses) return {seconds, bound, "cache misses"};
  constexpr int64_t kFewRows = 4096;
  return {seconds, bound, one.rows_in < kFewRows ? "overhead" : "instructions"};
}

/// Choosing columns moves nothing, and would only crowd the report.
std::vector<tables::OperatorReport> working_operators(const QueryReport& report) {
  std::vector<tables::OperatorReport> all = report.operators;
  std::erase_if(all, [](const tables::OperatorReport& one) {
    return one.name == "select" || (one.label.empty() && one.name != "result" && one.bytes == 0);
  });
  return all;
}

std::string placed_name(const tables::OperatorReport& one, const QueryReport& report) {
  return report.gpu.empty() || one.is_on_gpu ? one.name : one.name + " (CPU)";
}

Sheet operator_sheet(const QueryReport& report) {
  using Kind = Table::Kind;
  Sheet sheet{"Operators",
              {{"#", Kind::figure},
               {"operator"},
               {"variant", Kind::detail},
               {"rows in", Kind::figure},
               {"rows out", Kind::figure},
               {"time", Kind::figure},
               {"bound", Kind::figure},
               {"cause"},
               {"on", Kind::detail},
               {"statistics", Kind::detail}}};
  for (const tables::OperatorReport& one : working_operators(report)) {
    const OperatorCost cost = operator_cost(one, report);
    sheet.rows.push_back({cell::count(static_cast<double>(sheet.rows.size() + 1)),
                          cell::text(placed_name(one, report)), cell::text(one.variant),
                          cell::count(static_cast<double>(one.rows_in)),
                          cell::count(static_cast<double>(one.rows_out)),
                          cell::seconds(cost.seconds), cell::seconds(cost.bound_seconds),
                          cell::text(cost.cause), cell::text(one.label),
                          cell::text(one.statistics)});
  }
  return sheet;
}

std::string query_verdict(const QueryReport& report) {
  double seconds = 0;
  for (const tables::OperatorReport& one : report.operators) seconds += seconds_of(one, report);
  return fmt::format("{} in {}, measured, of which the operators took {}",
                     count_text(report.rows, "row"), seconds_text(report.seconds),
                     seconds_text(seconds));
}

std::vector<Fact> query_facts(const QueryReport& report) {
  std::vector<Fact> facts{{"Machine", printable(report.machine.name) + ", " +
                                          count_text(report.machine.threads, "thread")},
                          {"Memory", bytes_text(report.peak_bytes) + " at most, beside the input"}};
  if (!report.gpu.empty()) {
    facts.back().text = bytes_text(report.peak_bytes) + " at most";
    facts.push_back({"GPU", printable(report.gpu)});
  }
  for (const std::string& lack : report.on_cpu) facts.push_back({"On the CPU", printable(lack)});
  if (report.spilled_bytes > 0) facts.push_back({"Spilled", bytes_text(report.spilled_bytes)});
  for (const std::string& lack : report.lacks) facts.push_back({"In Polars", printable(lack)});
  return facts;
}

}  // namespace

std::string terminal_text(const QueryReport& report) {
  std::vector<Fact> facts = query_facts(report);
  facts.push_back({"Result", query_verdict(report)});
  std::vector<Fact> details;
  for (const tables::OperatorReport& one : working_operators(report))
    details.push_back(
        {fmt::format("{} {}", details.size() + 1, one.name),
         printable(one.label + (one.statistics.empty() || one.label.empty() ? "" : "; ") +
                   one.statistics)});
  constexpr size_t kNarrowColumns = 8;
  return heading("Query") + lay_out(facts) + "\n" +
         lay_out(operator_sheet(report), SIZE_MAX, kNarrowColumns) + "\n" + lay_out(details);
}

std::string json_text(const QueryReport& report) {
  Json operators = Json::array();
  for (const tables::OperatorReport& one : working_operators(report)) {
    const OperatorCost cost = operator_cost(one, report);
    operators.push_back({{"operator", one.name},
                         {"target", one.is_on_gpu ? "cuda" : "cpu"},
                         {"on", one.label},
                         {"variant", one.variant},
                         {"statistics", one.statistics},
                         {"rows_in", one.rows_in},
                         {"rows_out", one.rows_out},
                         {"bytes", one.bytes},
                         {"seconds", cost.seconds},
                         {"bound_seconds", cost.bound_seconds},
                         {"cause", cost.cause}});
  }
  return document({{"machine", report.machine.name},
                   {"threads", report.machine.threads},
                   {"timing", "measured"},
                   {"seconds", report.seconds},
                   {"rows", report.rows},
                   {"peak_bytes", report.peak_bytes},
                   {"spilled_bytes", report.spilled_bytes},
                   {"gpu", report.gpu.empty() ? Json() : Json(report.gpu)},
                   {"on_cpu", report.on_cpu},
                   {"in_polars", report.lacks},
                   {"operators", operators}});
}

Page page_of(const QueryReport& report) {
  Page page{.title = "Query",
            .verdict = query_verdict(report),
            .facts = query_facts(report),
            .sheets = {operator_sheet(report)}};
  for (const tables::OperatorReport& one : working_operators(report)) {
    const OperatorCost cost = operator_cost(one, report);
    page.marks.push_back({fmt::format("{} {}", page.marks.size() + 1, one.name), cost.seconds,
                          cost.bound_seconds, 0, static_cast<double>(one.bytes)});
  }
  std::ranges::stable_sort(page.marks, std::greater(), &Page::Mark::seconds);
  return page;
}

}  // namespace sunward
