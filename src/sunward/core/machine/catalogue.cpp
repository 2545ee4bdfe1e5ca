#include "sunward/core/machine/catalogue.h"

#include <fmt/format.h>

#include <set>

#include "sunward/core/base/file_ending.h"
#include "sunward/core/machine/machine_file.h"
#include "sunward/error.h"

namespace sunward {
namespace {

const std::map<std::string, std::string_view>& shipped_machines() {
  static const std::map<std::string, std::string_view> texts{
#include "catalogue.list"
  };
  return texts;
}

std::map<std::string, Path> users_machines() {
  std::map<std::string, Path> files;
  Path folder;
  try {
    folder = catalogue_folder();
  } catch (const Error&) {
    return files;  // There is no home.
  }
  std::error_code missing;
  for (const Path& file : std::filesystem::directory_iterator(folder, missing)) {
    if (ending_of(file) == ".toml") files[lower_case(file.stem())] = file;
  }
  return files;
}

}  // namespace

Path catalogue_folder() { return data_folder() / "machines"; }

std::vector<std::string> catalogue_names() {
  std::set<std::string> names;
  for (const auto& [name, text] : shipped_machines()) names.insert(name);
  for (const auto& [name, file] : users_machines()) names.insert(name);
  return {names.begin(), names.end()};
}

std::string catalogue_name(const std::string& name) {
  const std::vector<std::string> names = catalogue_names();
  std::vector<std::string> longer;
  for (const std::string& known : names) {
    if (known == lower_case(name)) return known;
    if (known.starts_with(lower_case(name) + "-")) longer.push_back(known);
  }
  if (longer.size() == 1) return longer[0];
  throw InputError("there is no machine {}; give host, a .toml file or one of {}", quote(name),
                   printable(fmt::format("{}", fmt::join(names, ", "))));
}

Machine catalogue_machine(const std::string& name) {
  const std::string known = catalogue_name(name);
  const std::map<std::string, Path> own = users_machines();
  return own.contains(known) ? read_machine(own.at(known))
                             : parse_machine(shipped_machines().at(known));
}

}  // namespace sunward
