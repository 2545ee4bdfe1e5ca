#include "sunward/tuning/suites/python_worker.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "sunward/core/base/process.h"

namespace sunward::suites {

Invocation python_invocation(const std::string& module, const Options& options) {
  Invocation invocation{{find_python(), "-P", "-m", "sunward._judge." + module},
                        {{"OMP_NUM_THREADS", std::to_string(options.threads)}}};
  if (options.target != Target::cuda) invocation.variables["TRITON_INTERPRET"] = "1";
  // PyTorch looks for ninja on PATH.
  if (const auto python = find_program(invocation.command[0])) {
    const char* path = std::getenv("PATH");
    invocation.variables["PATH"] =
        fmt::format("{}:{}", python->parent_path().string(), path != nullptr ? path : "/usr/bin");
  }
  return invocation;
}

Entry python_entry(const Options& options, bool writes_in_place) {
  return {.invocation = python_invocation("worker", options),
          .writes_in_place = writes_in_place,
          .on_device = options.target == Target::cuda,
          .compiles_late = true};
}

std::string python_recipe(const Task& task, const Options& options, const Json& more) {
  Json recipe = Json::parse(task.for_python);
  recipe.update({{"device", options.device()},
                 {"threads", options.threads},
                 {"precision", name_of(options.precision)},
                 {"settings", options.settings},
                 {"eval", options.eval}});
  recipe.update(more);
  return recipe.dump();
}

std::vector<Path> python_folders() {
  static const std::vector<Path> folders = [] {
    const CommandResult result = run_command(
        {find_python(), "-P", "-c",
         "import sys; print(sys.base_prefix, sys.prefix, *sys.path, sep='\\0', end='')"});
    if (result.status != 0)
      throw Error("{} does not run:\n{}", quote(find_python()), printable_lines(result.output));
    std::vector<Path> found;
    std::istringstream names(result.output);
    for (std::string name; std::getline(names, name, '\0');) {
      const auto holds_it = [&](const Path& folder) {
        return name.starts_with((folder / "").string());
      };
      if (name.starts_with('/') && std::ranges::none_of(found, holds_it)) found.emplace_back(name);
    }
    return found;
  }();
  return folders;
}

}  // namespace sunward::suites
