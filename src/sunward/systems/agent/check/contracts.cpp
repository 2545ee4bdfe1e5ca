#include "sunward/systems/agent/check/contracts.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/systems/agent/check/schema_types.h"

namespace sunward::agent {
namespace {

bool is_surely_among(const Known& found, const std::vector<Known>& alternatives) {
  if (std::ranges::count(alternatives, found.term, &Known::term) > 0) return true;
  const auto is_allowed = [&](const Value& value) {
    return std::ranges::any_of(alternatives, [&](const Known& one) {
      return one.type->constant() != nullptr && same(*one.type->constant(), value);
    });
  };
  return found.type->values && std::ranges::all_of(*found.type->values, is_allowed);
}

std::string expectation(const Condition& condition, const std::vector<Known>& alternatives) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < alternatives.size(); ++i) {
    const TypePtr& type = alternatives[i].type;
    const bool is_open = type->constant() == nullptr && i >= condition.literals.size();
    parts.push_back(is_open ? "the argument " + condition.parameters[i - condition.literals.size()]
                            : description_of(type));
  }
  return fmt::format("{}", fmt::join(parts, " or "));
}

}  // namespace

Contracts::Contracts(const Program& program, Terms& terms)
    : terms_(terms), slots_(program.names.size()) {
  for_each_in(program.body, [&](const Instruction& one) {
    if (one.tool == nullptr || answers_.contains(one.tool)) return;
    answers_[one.tool] =
        one.tool->output.json().is(Kind::none) ? undeclared_type() : type_of(one.tool->output);
    for (const auto* side : {&one.tool->pre, &one.tool->post})
      for (const Condition& condition : *side)
        places_.emplace(condition.key, slots_ + places_.size());
  });
}

World Contracts::world_at(const Value& start) const {
  World world{std::vector<Known>(slots_ + places_.size())};
  for (const auto& [key, place] : places_) {
    const Value& value = start[key.c_str()];
    const bool has_choice = value.is(Kind::list) && value.is_true();
    const TypePtr type = value == "*" ? unknown_type()
                         : has_choice ? type_among(value.items())
                                      : type_of(value);
    world.places[place] = world.recall(terms_.fresh(), type, terms_);
  }
  return world;
}

std::vector<Known> Contracts::alternatives(const Condition& condition, const Instruction& call,
                                           const std::vector<Known>& arguments) const {
  const auto known = [&](const Value& value) { return Known{terms_.of(value), type_of(value)}; };
  std::vector<Known> all;
  std::ranges::transform(condition.literals, std::back_inserter(all), known);
  for (const std::string& parameter : condition.parameters) {
    const auto given = std::ranges::find(call.names, parameter);
    all.push_back(given == call.names.end() ? known(call.tool->default_of(parameter))
                                            : arguments[given - call.names.begin()]);
  }
  return all;
}

TypePtr Contracts::call(const Instruction& call, const std::vector<Known>& arguments,
                        World& world) {
  const Tool& tool = *call.tool;
  for (size_t i = 0; i < arguments.size(); ++i)
    if (const auto why = misfit(tool.input.field(call.names[i]), arguments[i].type, call.names[i]))
      throw PlanFault("in {}, {}", spelling_of(tool.name), *why);
  for (const Condition& condition : tool.pre) {
    if (condition.is_any) continue;
    const Known& found = world.places[places_.at(condition.key)];
    const std::vector<Known> allowed = alternatives(condition, call, arguments);
    if (!is_surely_among(found, allowed))
      throw UnmetCondition(
          tool, {condition.key, expectation(condition, allowed), description_of(found.type)});
  }
  std::vector<std::string> changes;
  for (const Condition& condition : tool.post) {
    const std::vector<Known> possible = alternatives(condition, call, arguments);
    TypePtr type = condition.is_any ? unknown_type() : nullptr;
    for (const Known& one : possible) type = either(type, one.type);
    const bool is_certain = possible.size() == 1 && !condition.is_any;
    world.places[places_.at(condition.key)] = {is_certain ? possible[0].term : terms_.fresh(),
                                               type};
    changes.push_back(fmt::format("{} as {}", printable(condition.key), description_of(type)));
  }
  if (!changes.empty())
    world.note(call.line,
               fmt::format("{} leaves {}", spelling_of(tool.name), fmt::join(changes, ", and ")));
  return answers_.at(&tool);
}

std::string Contracts::signature(const World& world) const {
  std::string text;
  for (size_t place = slots_; place < world.places.size(); ++place) {
    const Value* constant = world.places[place].type->constant();
    text += constant == nullptr ? "?," : source_of(*constant) + ",";
  }
  return text;
}

}  // namespace sunward::agent
