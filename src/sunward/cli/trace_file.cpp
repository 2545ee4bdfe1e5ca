#include "sunward/cli/trace_file.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "sunward/base/error.h"
#include "sunward/base/process.h"
#include "sunward/cli/file_ending.h"

namespace sunward::cli {
namespace {

/// The one that this program was installed with, unless the user names another.
std::string find_python() {
  if (const char* chosen = std::getenv("SUNWARD_PYTHON"); chosen != nullptr && *chosen != '\0')
    return chosen;
  const Path beside = std::filesystem::read_symlink("/proc/self/exe").replace_filename("python3");
  return find_program(beside) ? beside.string() : "python3";
}

/// Python's messages are meant to be read as they are, over several lines.
std::string without_controls(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c != '\n' && std::iscntrl(c) != 0; }, '?');
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

}  // namespace

bool is_for_python(const Path& file) {
  const std::string ending = ending_of(file);
  return ending == ".pt2" || ending == ".py" || ending.starts_with(".py:");
}

OperatorList trace_file(const ModelRequest& request, bool only_counted) {
  const TemporaryFolder folder;
  std::vector<std::string> command{find_python(), "-P", "-m", "sunward._trace",
                                   "--into=" + folder.path().string()};
  if (only_counted) command.emplace_back("--only-counted");
  if (request.eval) command.emplace_back("--eval");
  for (const std::string& setting : request.settings) command.push_back("--set=" + setting);
  for (const auto& [name, range] : request.dims)
    command.push_back(fmt::format("--dim={}={}:{}", name, range.min, range.max));
  command.insert(command.end(), {"--", request.file});
  const CommandResult result = run_command(command);
  if (const Path refusal = folder.path() / "refusal.txt"; std::filesystem::exists(refusal)) {
    throw InputError("{}", without_controls(read_file(refusal)));
  }
  if (result.status != 0) {
    throw Error(
        "{} could not trace the model; set SUNWARD_PYTHON to a Python that has Sunward and the "
        "model's framework:\n{}",
        quote(command[0]), without_controls(result.output));
  }
  OperatorList list{read_file(folder.path() / "operators.json")};
  for (Path next;
       std::filesystem::exists(next = folder.path() / std::to_string(list.buffers.size()));) {
    const MappedFile file = map_file(next);
    list.buffers.emplace_back(DType::u8, Dims{file.size}, file.data);
  }
  return list;
}

}  // namespace sunward::cli
