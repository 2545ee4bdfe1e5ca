#include <algorithm>
#include <cmath>

#include "sunward/app/cli/commands.h"
#include "sunward/app/report/json.h"
#include "sunward/app/report/views.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/tile/parser.h"

namespace sunward::cli {
namespace {

constexpr double kLongestTimeout = 86400;

/// The file itself, or the kernels of a folder or an artifact.
std::vector<Path> kernel_files(const Path& path) {
  if (!std::filesystem::is_directory(path)) return {path};
  const Path folder = is_artifact(path) ? path / "kernels" : path;
  std::vector<Path> files;
  for (const Path& file : std::filesystem::directory_iterator(folder)) {
    if (ending_of(file) == ".tile") files.push_back(file);
  }
  if (files.empty()) throw InputError("{} has no .tile files", quote(folder.string()));
  std::ranges::sort(files);
  return files;
}

}  // namespace

Answer execute(const CheckCommand& command) {
  if (std::isnan(command.timeout) || command.timeout <= 0 || command.timeout > kLongestTimeout) {
    throw InputError("--timeout must be above 0 and at most {:g} seconds, not {:g}",
                     kLongestTimeout, command.timeout);
  }
  if (ending_of(command.path) == ".gemm") {
    const GemmReport report{command.path, gemm::read_description(command.path)};
    return {command.json ? json_text(report) : terminal_text(report)};
  }
  CheckReport report;
  std::vector<tile::Kernel> kernels;
  for (const Path& file : kernel_files(command.path)) {
    const CheckedKernel& own = report.kernels.emplace_back(file, tile::read_kernel_text(file));
    kernels.push_back(tile::parse_kernel(own.text, file, find_isa(command.cpu).lanes()));
  }
  parallel_for(std::ssize(kernels), default_threads(), [&](int64_t i) {
    report.kernels[i].result = prove::check_kernel(kernels[i], command.timeout);
  });
  const prove::Verdict verdict = report.worst().result.verdict;
  const bool has_failed =
      command.strict ? verdict != prove::Verdict::proved : verdict == prove::Verdict::refuted;
  return {command.json ? json_text(report) : terminal_text(report),
          has_failed ? kWrongResult : kDone};
}

}  // namespace sunward::cli
