#include "sunward/systems/agent/language/signatures.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {
namespace {

std::string names_text(const std::vector<std::string>& names) {
  constexpr size_t kLongest = 600;
  return names.empty() ? "none" : abridged(fmt::format("{}", fmt::join(names, ", ")), kLongest);
}

Value schema_of_type(const Node& type) {
  if (type.is(Node::Form::operation, "[]") && type.children[0].is(Node::Form::name, "list"))
    return Value::dict({{"type", "array"}, {"items", schema_of_type(type.children[1])}});
  for (const auto& [python, json] :
       {std::pair{"str", "string"}, {"int", "integer"}, {"float", "number"}, {"bool", "boolean"}})
    if (type.is(Node::Form::name, python)) return Value::dict({{"type", json}});
  throw PlanFault("ask's type must be str, int, float, bool, or a list of one such as list[int]")
      .at(type.line);
}

}  // namespace

const Node* Given::keyword(std::string_view name) const {
  const auto found = std::ranges::find(keywords, name, &Node::text);
  return found == keywords.end() ? nullptr : (*found)->children.data();
}

Given given_in(const Node& call, size_t least, size_t most,
               std::initializer_list<std::string_view> keywords) {
  Given given;
  for (const Node& argument : call.children) {
    if (argument.form != Node::Form::keyword) {
      given.positional.push_back(&argument);
    } else if (std::ranges::count(keywords, argument.text) == 0 || given.keyword(argument.text)) {
      throw PlanFault("{} takes no such {}=", call.text, argument.text).at(argument.line);
    } else {
      given.keywords.push_back(&argument);
    }
  }
  const size_t count = given.positional.size();
  if (count < least || count > most)
    throw PlanFault("{} has too {} arguments", call.text, count < least ? "few" : "many")
        .at(call.line);
  return given;
}

std::vector<std::string> parameters_in(const Node& call, const Tool& tool) {
  std::vector<std::string> known;
  if (tool.input["properties"].is_true())
    for (const auto& [name, schema] : tool.input["properties"].entries())
      known.push_back(name.text());
  // A name that the schema lacks is far more often a slip than an additional property.
  const Value& others = tool.input["additionalProperties"];
  const bool takes_others = others.is(Kind::dict) || others.is_true() ||
                            !tool.input.conjuncts().empty() || !tool.input.alternatives().empty();
  std::vector<std::string> names;
  for (const Node& argument : call.children) {
    if (argument.form != Node::Form::keyword)
      throw PlanFault("{} takes its arguments by name; its parameters are: {}", call.text,
                      names_text(known))
          .at(argument.line);
    const auto found = std::ranges::find(known, argument.text, spelling_of);
    if (found == known.end() && !takes_others)
      throw PlanFault("{} has no parameter {}; its parameters are: {}", call.text,
                      quote(argument.text), names_text(known))
          .at(argument.line);
    const std::string& name = found == known.end() ? argument.text : *found;
    if (std::ranges::count(names, name) > 0)
      throw PlanFault("{} is given twice", quote(name)).at(argument.line);
    names.push_back(name);
  }
  for (const Value& name : tool.input.required())
    if (std::ranges::count(names, name.text()) == 0)
      throw PlanFault("{} needs the argument {}", call.text, shown(name)).at(call.line);
  return names;
}

const Function& function_in(const Node& call, const Toolset& tools) {
  const bool is_method = call.form == Node::Form::method;
  if (const Function* function = find_function(is_method ? "." + call.text : call.text)) {
    given_in(call, function->least, function->most);
    return *function;
  }
  std::vector<std::string> known;
  if (is_method) {
    for (const std::string_view name : function_names())
      if (name.starts_with('.')) known.emplace_back(name.substr(1));
    throw PlanFault("there is no method {}; the methods are: {}", quote(call.text),
                    names_text(known))
        .at(call.line);
  }
  if (call.text == "print") throw PlanFault("a plan cannot print; set result").at(call.line);
  if (call.text == "set") throw PlanFault("set can stand only inside len or sorted").at(call.line);
  if (call.text == "parallel")
    throw PlanFault("parallel can stand only after the in of a for").at(call.line);
  for (const Tool& tool : tools.tools) known.push_back(spelling_of(tool.name));
  throw PlanFault("there is no tool or function {}; the tools are: {}", quote(call.text),
                  names_text(known))
      .at(call.line);
}

Value answer_schema(const Given& given) {
  const Node* choices = given.keyword("choices");
  if (choices == nullptr)
    return given.keyword("type") ? schema_of_type(*given.keyword("type"))
                                 : Value::dict({{"type", "string"}});
  const auto is_literal = [](const Node& one) { return one.form == Node::Form::literal; };
  if (!choices->is(Node::Form::operation, "[...]") || choices->children.empty() ||
      !std::ranges::all_of(choices->children, is_literal) || given.keyword("type"))
    throw PlanFault("ask's choices must be a list of literals, and then it takes no type")
        .at(choices->line);
  Value members = Value::list();
  for (const Node& one : choices->children) members.append(one.value);
  return Value::dict({{"enum", members}});
}

}  // namespace sunward::agent
