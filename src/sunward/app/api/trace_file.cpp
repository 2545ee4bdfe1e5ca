#include "sunward/app/api/trace_file.h"

#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward {

bool is_for_python(const Path& file) {
  const std::string ending = ending_of(file);
  std::error_code missing;
  return ending == ".pt2" || ending == ".py" || ending.starts_with(".py:") ||
         std::filesystem::exists(file / "definition.json", missing);
}

void run_python_module(const std::string& module, const Path& folder,
                       const std::vector<std::string>& arguments, std::string_view job) {
  std::vector<std::string> command{find_python(), "-P", "-m", module, "--into=" + folder.string()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const CommandResult result = run_command(command);
  if (const Path refusal = folder / "refusal.txt"; std::filesystem::exists(refusal))
    throw InputError("{}", printable_lines(read_file(refusal)));
  if (result.status != 0) {
    throw Error(
        "{} could not {}; set SUNWARD_PYTHON to a Python that has Sunward and the "
        "model's framework:\n{}",
        quote(command[0]), job, printable_lines(result.output));
  }
}

std::vector<std::string> tracer_arguments(const ModelRequest& request, bool only_counted) {
  std::vector<std::string> arguments;
  if (only_counted) arguments.emplace_back("--only-counted");
  if (request.is_only_compiled) arguments.emplace_back("--only-compiled");
  if (request.eval) arguments.emplace_back("--eval");
  for (const std::string& setting : request.settings) arguments.push_back("--set=" + setting);
  for (const auto& [name, range] : request.dims)
    arguments.push_back(fmt::format("--dim={}={}:{}", name, range.min, range.max));
  arguments.insert(arguments.end(), {"--", request.file});
  return arguments;
}

OperatorList trace_file(const ModelRequest& request, bool only_counted) {
  const TemporaryFolder folder;
  run_python_module("sunward._trace", folder.path(), tracer_arguments(request, only_counted),
                    "trace the model");
  return read_operator_list(folder.path());
}

}  // namespace sunward
