#include "sunward/systems/agent/language/functions.h"

#include <algorithm>
#include <map>

namespace sunward::agent {
namespace {

const std::map<std::string_view, const Function*>& functions_by_name() {
  static const auto all = [] {
    std::map<std::string_view, const Function*> found;
    for (const auto group : {number_functions(), text_functions(), container_functions()})
      for (const Function& function : group) found[function.name] = &function;
    return found;
  }();
  return all;
}

}  // namespace

const Function* find_function(std::string_view name) {
  const auto found = functions_by_name().find(name);
  return found == functions_by_name().end() ? nullptr : found->second;
}

std::vector<std::string_view> function_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, function] : functions_by_name()) {
    const bool is_operator = name == "in" || name == "is" || name == "not";
    if (!is_operator && name.find_first_not_of(".abcdefghijklmnopqrstuvwxyz") == name.npos)
      names.push_back(name);
  }
  return names;
}

}  // namespace sunward::agent
