// SOL-ExecBench's solution.json.

#include <nlohmann/json.hpp>

#include "sunward/tuning/suites/python_worker.h"
#include "sunward/tuning/suites/solution.h"
#include "sunward/tuning/suites/source_checks.h"

namespace sunward::suites {
namespace {

Path path_inside(const std::string& name) {
  Path path(name);
  const bool climbs = std::find(path.begin(), path.end(), "..") != path.end();
  if (path.is_absolute() || climbs || !path.has_filename() || name.find('\0') != std::string::npos)
    throw InputError("the source {} must be a file inside the solution", quote(name));
  return path;
}

/// A source without content is the file of that name beside the solution.
void write_sources(const Json& sources, const Path& beside, const Path& folder,
                   Solution& solution) {
  for (const Json& source : sources) {
    const Path name = path_inside(source.at("path"));
    std::string text = source.value("content", "");
    if (text.empty() &&
        std::filesystem::weakly_canonical(beside / name) != beside / name.lexically_normal())
      throw InputError("the source {} is a link; put its text in the solution",
                       quote(name.string()));
    if (text.empty()) text = read_source(beside / name);
    std::filesystem::create_directories((folder / name).parent_path());
    write_file(folder / name, text);
    for (const std::string& warning : source_warnings(text))
      solution.warnings.push_back(fmt::format("{} of {}", warning, quote(name.string())));
  }
}

/// For the C++ compiler, nvcc and the linker, with upstream's defaults.
Json flags_of(const Json& spec) {
  const Json given = spec.value("compile_options", Json());
  if (given.is_null()) return {Json::array(), Json::array(), Json::array()};
  return Json::array({given.value("cflags", Json::array()),
                      given.value("cuda_cflags", Json::array({"-O3", "--use_fast_math"})),
                      given.value("ld_flags", Json::array({"-lcuda"}))});
}

Solution parse_sol_solution(const Path& path, const Path& folder, const Options& options) {
  const Json json = Json::parse(read_source(path));
  const Json& spec = json.at("spec");
  const std::string entry_point = spec.at("entry_point");
  const size_t colons = entry_point.find("::");
  if (colons == std::string::npos)
    throw InputError("the entry_point must be FILE::FUNCTION, and is {}", quote(entry_point));
  const bool in_place = spec.value("destination_passing_style", true);
  const Path sources = folder / "sources";
  const Path file = sources / path_inside(entry_point.substr(0, colons));
  Solution solution{.name = json.at("name"), .entry = python_entry(options, in_place)};
  write_sources(json.at("sources"), std::filesystem::canonical(path).parent_path(), sources,
                solution);
  if (!std::filesystem::exists(file))
    throw InputError("the entry_point {} names none of the sources", quote(entry_point));
  const Json more{{"role", "solution"},     {"in_place", in_place},
                  {"folder", folder},       {"sources", sources},
                  {"file", file},           {"function", entry_point.substr(colons + 2)},
                  {"flags", flags_of(spec)}};
  solution.recipe = [&options, more](Problem&, const Task& task) {
    return python_recipe(task, options, more);
  };
  return solution;
}

}  // namespace

Solution read_sol_solution(const Path& path, const Path& folder, const Options& options) {
  try {
    return parse_sol_solution(path, folder, options);
  } catch (const Json::exception& error) {
    throw InputError("{} is not a SOL-ExecBench solution: {}", quote(path.string()),
                     printable(error.what()));
  }
}

}  // namespace sunward::suites
