#include "sunward/compiler/target/rvv/time_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/compiler/target/rvv/tools.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward::rvv {
namespace {

// The traces beyond these limits are taken to run at the pace of the rest.
constexpr size_t kMostTraces = 80;
constexpr double kNegligibleShare = 0.005;

/// About what a scalar sinf or powf takes.
constexpr double kCyclesInACall = 60;

/// llvm-mca follows the vsetvli that it meets, and must be told of one that came before.
std::string instruments_for(const VectorType& type) {
  const int eighths = type.lmul_eighths;
  return fmt::format("# LLVM-MCA-RISCV-LMUL M{}{}\n# LLVM-MCA-RISCV-SEW E{}\n",
                     eighths < 8 ? "F" : "", eighths < 8 ? 8 / eighths : eighths / 8,
                     type.element_bits);
}

double instructions_in(const Trace& trace) {
  return trace.count * static_cast<double>(trace.own.instructions.size());
}

std::string text_of(const Assembly& assembly, const Stretch& stretch) {
  std::string text = instruments_for(stretch.type);
  for (const int place : stretch.instructions) text += assembly.instructions[place].text + "\n";
  return text;
}

/// Drops the lightest.
void keep_heaviest(std::vector<Trace>& traces, double instructions) {
  std::ranges::stable_sort(traces, std::greater{}, instructions_in);
  size_t kept = 0;
  for (double left = instructions;
       kept < std::min(traces.size(), kMostTraces) && left > kNegligibleShare * instructions;) {
    left -= instructions_in(traces[kept++]);
  }
  traces.resize(kept);
}

}  // namespace

TimeModel::TimeModel(const Core& core) : core_(core), llvm_mca_(find_llvm_mca(core)) {}

Estimate TimeModel::estimate(std::string_view assembly_text, const Launch& launch) const {
  const Assembly assembly = parse_assembly(assembly_text);
  Walk executed = walk(assembly, launch, core_.vector_bits);
  keep_heaviest(executed.traces, executed.instructions);
  std::vector<std::string> texts;
  for (const Trace& trace : executed.traces) {
    // llvm-mca skips an empty text.
    const std::string before = "nop\n" + text_of(assembly, trace.before);
    texts.insert(texts.end(), {before, before + text_of(assembly, trace.own)});
  }
  const std::vector<double> cycles = simulate(texts);
  Estimate total{0, executed.instructions, executed.guessed_branches, executed.library_calls};
  double covered = 0;
  for (size_t i = 0; i < executed.traces.size(); ++i) {
    total.cycles += executed.traces[i].count * (cycles[(2 * i) + 1] - cycles[2 * i]);
    covered += instructions_in(executed.traces[i]);
  }
  if (covered > 0) total.cycles *= total.instructions / covered;
  return total;
}

double TimeModel::seconds(const Estimate& estimate, int64_t tasks, int threads) const {
  if (tasks == 0) return 0;
  double cycles = estimate.cycles;
  for (const auto& [function, count] : estimate.library_calls) cycles += count * kCyclesInACall;
  const double busiest = static_cast<double>(ceil_div(tasks, threads)) / static_cast<double>(tasks);
  return cycles * busiest / core_.hertz;
}

std::vector<double> TimeModel::simulate(const std::vector<std::string>& texts) const {
  constexpr std::string_view kTotal = "Total Cycles:";
  constexpr size_t kLongestLog = 1000;
  if (texts.empty()) return {};
  std::string regions;
  for (const std::string& text : texts) regions += "# LLVM-MCA-BEGIN\n" + text + "# LLVM-MCA-END\n";
  const TemporaryFolder folder;
  write_file(folder.path() / "traces.s", regions);
  const auto [status, log] =
      run_command({llvm_mca_, "-mtriple=riscv64", fmt::format("-mcpu={}", core_.name),
                   "-iterations=1", "-all-views=0", "-summary-view", "-o",
                   folder.path() / "summary", folder.path() / "traces.s"});
  const std::string output = status == 0 ? read_file(folder.path() / "summary") : "";
  std::vector<double> cycles;
  for (size_t at = 0; (at = output.find(kTotal, at)) != std::string::npos;) {
    at += kTotal.size();
    cycles.push_back(std::strtod(output.c_str() + at, nullptr));
  }
  if (cycles.size() == texts.size()) return cycles;
  throw Error("{} failed with status {}:\n{}", llvm_mca_.string(), status,
              log.substr(0, kLongestLog));
}

}  // namespace sunward::rvv
