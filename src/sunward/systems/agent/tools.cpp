#include "sunward/systems/agent/tools.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"
#include "sunward/systems/agent/language/text.h"

namespace sunward::agent {
namespace {

constexpr int kToolsVersion = 1;
constexpr size_t kMostTools = 4096;

const Value& of_kind(const Value& owner, const char* key, Kind kind, std::string_view form) {
  const Value& value = owner[key];
  if (!value.is(kind) && !value.is(Kind::none))
    throw InputError("{} must be {}, and not {}", key, form, shown(value));
  return value;
}

/// MCP lets any other key pass. One of ours that is misspelt would silently drop a contract.
void refuse_misspelt(const Value& object, std::initializer_list<std::string_view> known) {
  if (!object.is(Kind::dict)) return;
  for (const auto& [key, ignored] : object.entries()) {
    std::string plain = lower_case(key.text());
    std::erase_if(plain, [](char c) { return c == '_' || c == '-' || c == ' '; });
    for (const std::string_view name : known) {
      const std::string own = lower_case(std::string(name));
      const bool is_near = plain == own || plain + "hint" == own || plain.starts_with(own + "cond");
      if (is_near && key.text() != name) throw InputError("{} must be spelt {}", shown(key), name);
    }
  }
}

std::vector<Condition> read_conditions(const Value& entry, const char* side, const Schema& input) {
  std::vector<Condition> all;
  if (!of_kind(entry, side, Kind::dict, "an object").is_true()) return all;
  for (const auto& [key, given] : entry[side].entries()) {
    Condition& condition = all.emplace_back(Condition{key.text()});
    if (given == Value::list()) throw InputError("{} gives {} no alternative", side, shown(key));
    for (const Value& one : given.is(Kind::list) ? given.items() : Value::List{given}) {
      if (one == "*") {
        condition.is_any = true;
      } else if (one.is(Kind::text) && !first_match(R"(^\$[\p{L}_])", one.text()).empty()) {
        condition.parameters.push_back(one.text().substr(1));
        if (input["properties"].find(condition.parameters.back()) == nullptr)
          throw InputError("{} has {}, but inputSchema has no such property", side, shown(one));
      } else {
        condition.literals.push_back(one);
      }
    }
  }
  return all;
}

Schema read_schema(const Value& entry, const char* key) {
  const Schema schema(of_kind(entry, key, Kind::dict, "an object"));
  try {
    schema.validate();
  } catch (const InputError& error) {
    throw InputError("in {}, {}", key, error.what());
  }
  return schema;
}

Tool read_tool(const Value& entry) {
  if (!entry.is(Kind::dict)) throw InputError("it must be an object");
  refuse_misspelt(entry, {"name", "pre", "post", "inputSchema", "outputSchema", "annotations"});
  if (!of_kind(entry, "name", Kind::text, "text").is_true()) throw InputError("it needs a name");
  if (first_match(R"(^[\p{L}_][\p{L}\p{N}_]*$)", spelling_of(entry["name"].text())).empty())
    throw InputError("its name may have only letters, digits, '_', '-' and '.'");
  const Value& hints = of_kind(entry, "annotations", Kind::dict, "an object");
  refuse_misspelt(hints, {"readOnlyHint", "destructiveHint"});
  const Value& description = of_kind(entry, "description", Kind::text, "text");
  Tool tool{
      .name = entry["name"].text(),
      .description = description.is_true() ? description.text() : "",
      .input = read_schema(entry, "inputSchema"),
      .output = read_schema(entry, "outputSchema"),
      .is_read_only = of_kind(hints, "readOnlyHint", Kind::boolean, "true or false").is_true()};
  // In MCP, the second hint means nothing beside the first.
  tool.is_destructive =
      of_kind(hints, "destructiveHint", Kind::boolean, "true or false").is_true() &&
      !tool.is_read_only;
  tool.pre = read_conditions(entry, "pre", tool.input);
  tool.post = read_conditions(entry, "post", tool.input);
  return tool;
}

}  // namespace

const Value& Tool::default_of(const std::string& parameter) const {
  return input["properties"][parameter.c_str()]["default"];
}

std::optional<std::string> Tool::misfit(const Value& arguments) const {
  try {
    json_of(arguments);
    return input.misfit(arguments, "the call");
  } catch (const InputError& error) {
    return error.what();
  }
}

Value::List Tool::allowed(const Condition& condition, const Value& arguments) const {
  Value::List values = condition.literals;
  for (const std::string& parameter : condition.parameters) {
    const Value* given = arguments.find(parameter);
    values.push_back(given == nullptr ? default_of(parameter) : *given);
  }
  return values;
}

const Tool* Toolset::find(std::string_view name) const {
  const auto found =
      std::ranges::find(tools, name, [](const Tool& tool) { return spelling_of(tool.name); });
  return found == tools.end() ? nullptr : &*found;
}

std::string spelling_of(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c == '-' || c == '.'; }, '_');
  return name;
}

Toolset read_tools(const Value& file) {
  refuse_misspelt(file, {"start", "tools", "version"});
  const Value& entries = file.is(Kind::list) ? file : file["tools"];
  if (!entries.is(Kind::list)) throw InputError("a tools file needs a list of \"tools\"");
  if (entries.items().size() > kMostTools) throw InputError("there are over {} tools", kMostTools);
  if (!file["version"].is(Kind::none) && !same(file["version"], kToolsVersion))
    throw InputError("this release reads version {} of tools files, and not {}", kToolsVersion,
                     shown(file["version"]));
  Toolset set;
  if (of_kind(file, "start", Kind::dict, "an object").is_true()) set.start = file["start"];
  std::set<std::string> names;
  for (const Value& entry : entries.items()) {
    try {
      Tool tool = read_tool(entry);
      if (!names.insert(spelling_of(tool.name)).second) throw InputError("another has that name");
      set.tools.push_back(std::move(tool));
    } catch (const InputError& error) {
      throw InputError(
          "tool {}: {}",
          entry["name"].is_true() ? shown(entry["name"]) : std::to_string(set.tools.size() + 1),
          error.what());
    }
  }
  return set;
}

std::optional<Mismatch> unmet(const Tool& tool, const std::vector<Condition>& conditions,
                              const Value& arguments, const Value& state) {
  for (const Condition& condition : conditions) {
    const Value* found = state.find(condition.key);
    if (condition.is_any || found == nullptr) continue;
    std::vector<std::string> wanted;
    bool holds = false;
    for (const Value& one : tool.allowed(condition, arguments)) {
      holds |= same(one, *found);
      wanted.push_back(shown(one));
    }
    if (!holds)
      return Mismatch{condition.key, fmt::format("{}", fmt::join(wanted, " or ")), shown(*found)};
  }
  return std::nullopt;
}

Value state_after(const Tool& tool, const Value& arguments, const Value& state) {
  Value after = Value::dict();
  for (const auto& [key, value] : state.entries())
    if (std::ranges::count(tool.post, key.text(), &Condition::key) == 0) after.set(key, value);
  for (const Condition& condition : tool.post) {
    const Value::List values = tool.allowed(condition, arguments);
    if (!condition.is_any && values.size() == 1) after.set(condition.key, values[0]);
  }
  return after;
}

std::string call_text(const Tool& tool, const Value& arguments) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : arguments.entries())
    parts.push_back(spelling_of(name.text()) + "=" + shown(value));
  return fmt::format("{}({})", spelling_of(tool.name), fmt::join(parts, ", "));
}

}  // namespace sunward::agent
