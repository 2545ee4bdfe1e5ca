#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "sunward/app/report/views.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

using prove::Verdict;

std::string line_of(std::string_view text, int number) {
  for (const auto part : text | std::views::split('\n') | std::views::drop(number - 1)) {
    std::string_view line(part.begin(), part.end());
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    return printable(line.substr(0, line.find('\r')));
  }
  return {};
}

std::vector<Fact> facts_of(const prove::Counterexample& found, const std::string& text) {
  std::vector<Fact> facts;
  if (found.line > 0)
    facts.push_back({fmt::format("Line {}", found.line), line_of(text, found.line)});
  facts.push_back({"Fault", printable(found.message)});
  if (const std::string place = found.place(); !place.empty()) facts.push_back({"At", place});
  if (!found.expected.empty())
    facts.insert(facts.end(), {{"Expected", found.expected}, {"Found", found.found}});
  return facts;
}

std::string proof_text(int assertions) {
  return "accesses in bounds, no read before a write, no race, every output written; " +
         (assertions == 0 ? "it makes no assertions" : count_text(assertions, "assertion"));
}

std::string text_of(const CheckedKernel& kernel) {
  const prove::CheckResult& result = kernel.result;
  std::vector<Fact> facts;
  if (result.counterexample) facts = facts_of(*result.counterexample, kernel.text);
  if (result.verdict == Verdict::proved) facts.push_back({"Proved", proof_text(result.assertions)});
  if (result.verdict == Verdict::unknown) facts.push_back({"Reason", printable(result.reason)});
  for (const prove::Warning& warning : result.warnings)
    facts.push_back({"Warning", fmt::format("line {}: {}", warning.line, warning.message)});
  return heading(fmt::format("{}: {} in {}", printable(kernel.file.string()),
                             name_of(result.verdict), seconds_text(result.seconds))) +
         lay_out(facts);
}

}  // namespace

const CheckedKernel& CheckReport::worst() const {
  return *std::ranges::min_element(kernels, {}, [](const CheckedKernel& kernel) {
    return std::pair(kernel.result.verdict != Verdict::refuted,
                     kernel.result.verdict != Verdict::unknown);
  });
}

std::string terminal_text(const CheckReport& report) {
  if (report.kernels.size() == 1) return text_of(report.kernels[0]);
  std::string text;
  std::map<Verdict, int> counts;
  for (const CheckedKernel& kernel : report.kernels) {
    ++counts[kernel.result.verdict];
    if (kernel.result.verdict != Verdict::proved || !kernel.result.warnings.empty())
      text += text_of(kernel) + "\n";
  }
  return text + fmt::format("{} kernels: {} proved, {} refuted, {} unknown\n",
                            report.kernels.size(), counts[Verdict::proved],
                            counts[Verdict::refuted], counts[Verdict::unknown]);
}

std::string terminal_text(const GemmReport& report) {
  std::vector<Fact> facts;
  for (const gemm::Call& call : report.description.calls)
    facts.push_back({std::string(name_of(call.product.operation)), call.product.tiling.text()});
  return heading(fmt::format("{}: keeps to the rules of {}", printable(report.file.string()),
                             name_of(report.description.architecture))) +
         lay_out(facts);
}

}  // namespace sunward
