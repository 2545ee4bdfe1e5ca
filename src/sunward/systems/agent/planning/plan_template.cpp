#include "sunward/systems/agent/planning/plan_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "sunward/error.h"
#include "sunward/systems/agent/language/syntax.h"

namespace sunward::agent {
namespace {

constexpr size_t kMostHoles = 16;
constexpr size_t kLongestForm = 4096;  ///< Of a task. A longer one is matched only exactly.

std::string verbatim(std::string_view text) {
  std::string pattern;
  for (const char c : text)
    pattern +=
        std::ispunct(static_cast<unsigned char>(c)) != 0 ? std::string{'\\', c} : std::string(1, c);
  return pattern;
}

/// Another code must have the same shape, so that 03/04/2027 is not taken for 2027-03-04.
std::string pattern_of_code(const std::string& code) {
  if (code.find('@') != code.npos) return R"([\w.+-]+@[\w-]+(?:\.[\w-]+)+)";
  std::string pattern;
  for (const unsigned char c : code)
    pattern += std::isdigit(c) != 0   ? R"(\d)"
               : std::isupper(c) != 0 ? "[A-Z]"
               : std::islower(c) != 0 ? "[a-z]"
                                      : verbatim(std::string(1, static_cast<char>(c)));
  return pattern;
}

/// As many capitalised words, none of which says who or when without naming it.
std::string pattern_of_name(const std::string& name) {
  constexpr std::string_view kWord =
      R"((?!(?:(?:Every|Any|Some|No)(?:one|body|thing|where)?|All|Both|Each|None|Me|You|Him|Her|Us|Them|It)"
      R"(|And|Or|Not|Now|Today|Tomorrow|Yesterday|Tonight|Next|Last|Here|There)\b)\p{Lu}\p{Ll}+)";
  return fmt::format("{0}(?: {0}){{{1}}}", kWord, std::ranges::count(name, ' '));
}

std::string pattern_of_members(const Value::List& members) {
  std::vector<std::string> all;
  for (const Value& member : members) all.push_back(verbatim(member.text()));
  return fmt::format("{}", fmt::join(all, "|"));
}

/// The words of the tools' schemas, which a plan uses whatever its task is.
struct Vocabulary {
  std::set<std::string> fields;
  std::vector<Value::List> enums;

  void gather(const Value& schema) {
    if (schema["properties"].is(Kind::dict))
      for (const auto& [name, inner] : schema["properties"].entries()) fields.insert(name.text());
    const auto is_text = [](const Value& one) { return one.is(Kind::text) && one.is_true(); };
    if (schema["enum"].is(Kind::list) && std::ranges::all_of(schema["enum"].items(), is_text))
      enums.push_back(schema["enum"].items());
    if (schema.is(Kind::list))
      for (const Value& inner : schema.items()) gather(inner);
    if (schema.is(Kind::dict))
      for (const auto& [name, inner] : schema.entries()) gather(inner);
  }

  const Value::List* enum_of(const Value& word) const {
    const auto found = std::ranges::find_if(
        enums, [&](const Value::List& one) { return std::ranges::count(one, word) > 0; });
    return found == enums.end() ? nullptr : &*found;
  }
};

/// Leaves out the keys of dicts, which are labels and no values.
void gather_literals(const Node& node, std::vector<const Node*>& all) {
  if (node.form == Node::Form::literal &&
      (node.value.is(Kind::text) || (node.value.is_number() && !node.value.is(Kind::boolean))))
    all.push_back(&node);
  for (size_t i = 0; i < node.children.size(); ++i) {
    const Node& child = node.children[i];
    const bool is_label =
        (node.is(Node::Form::operation, "{...}") && i % 2 == 0) ||
        ((node.is(Node::Form::operation, "format") || node.is(Node::Form::method, "get")) &&
         i == 1);
    if (!is_label || child.form != Node::Form::literal || !child.value.is(Kind::text))
      gather_literals(child, all);
  }
}

/// Where the task has the value as a whole word.
std::vector<Span> mentions_of(const Value& value, const std::string& task) {
  const std::string pattern =
      fmt::format(R"((?<![\p{{L}}\p{{N}}]|\w[.,:/@_-]|-){}(?![\p{{L}}\p{{N}}]|[.,:/@_-]\w))",
                  verbatim(text_of(value)));
  std::vector<Span> all;
  for (std::vector<Span> match;
       all.size() < 2 &&
       !(match = first_match(pattern, task, all.empty() ? 0 : all.back().end)).empty();)
    all.push_back(match[0]);
  return all;
}

std::optional<PlanTemplate::Hole> hole_for(const Value& value, const std::string& task, Span span,
                                           const Vocabulary& words) {
  const std::string_view before = std::string_view(task).substr(0, span.begin);
  const std::string_view after = std::string_view(task).substr(span.end);
  const std::string text = text_of(value);
  std::string pattern;
  if (value.is_number()) {
    pattern = value.is(Kind::real) ? R"((?:0|[1-9]\d{0,14})\.\d{1,15})" : R"(0|[1-9]\d{0,17})";
  } else if (const Value::List* members = words.enum_of(value)) {
    pattern = pattern_of_members(*members);
  } else if ((before.ends_with('"') && after.starts_with('"')) ||
             (before.ends_with("“") && after.starts_with("”"))) {
    pattern = R"([^"“”]+)";
  } else if (!first_match(R"(^(?=.*[\d@])[\w.:/@+-]+$)", text).empty()) {
    pattern = pattern_of_code(text);
  } else if (!before.empty()) {  // A sentence's first word has a capital anyway.
    pattern = pattern_of_name(text);
  }
  if (first_match(fmt::format("^(?:{})$", pattern), text).empty()) return std::nullopt;
  return PlanTemplate::Hole{pattern, value.is_number()};
}

struct Parameter {
  PlanTemplate::Hole hole;
  Span in_task;
  std::vector<Span> in_plan;
};

/// Nothing if the plan has a literal that the task does not account for.
std::optional<std::vector<Parameter>> parameters_of(const std::string& task, const Node& plan,
                                                    const Vocabulary& words) {
  std::vector<const Node*> literals;
  gather_literals(plan, literals);
  std::vector<Parameter> all;
  std::set<std::string> seen;
  for (const Node* literal : literals) {
    const Value& value = literal->value;
    if (!seen.insert(source_of(value)).second) continue;
    if (value.is(Kind::text) && first_match(R"([\p{L}\p{N}])", value.text()).empty()) continue;
    if (text_of(value).size() > kLongestForm) return std::nullopt;
    const std::vector<Span> mentions = mentions_of(value, task);
    const bool is_field = value.is(Kind::text) && words.fields.contains(value.text());
    // Plans have these of their own, so they stay as they are in the task too.
    const bool is_small = value.is_number() && (value == 0 || value == 1);
    if (is_field || is_small || (mentions.empty() && words.enum_of(value) != nullptr)) continue;
    if (mentions.empty()) return std::nullopt;
    Parameter parameter{.in_task = mentions[0]};
    for (const Node* other : literals)
      if (other->value == value) parameter.in_plan.push_back(other->span);
    const auto hole = hole_for(value, task, mentions[0], words);
    const bool is_in_f_string = std::ranges::count(parameter.in_plan, 0, &Span::end) > 0;
    // A number in two places may be the task's in one and a coincidence in the other.
    if (!hole || mentions.size() > 1 || is_in_f_string ||
        (value.is_number() && parameter.in_plan.size() > 1)) {
      for (const Span span : mentions) all.push_back({.in_task = span});  // It stays as it is.
      continue;
    }
    parameter.hole = *hole;
    all.push_back(std::move(parameter));
  }
  std::ranges::sort(all, {}, [](const Parameter& one) { return one.in_task.begin; });
  const auto overlap = [](const Parameter& left, const Parameter& right) {
    return left.in_task.end >= right.in_task.begin;
  };
  if (std::ranges::adjacent_find(all, overlap) != all.end() || all.size() > kMostHoles)
    return std::nullopt;
  std::erase_if(all, [](const Parameter& one) { return one.in_plan.empty(); });
  return all;
}

std::vector<std::string> cut_at(const std::string& text, const std::vector<Span>& spans) {
  std::vector<std::string> parts;
  size_t from = 0;
  for (const Span span : spans) {
    parts.push_back(text.substr(from, span.begin - from));
    from = span.end;
  }
  parts.push_back(text.substr(from));
  return parts;
}

}  // namespace

PlanTemplate PlanTemplate::of(const std::string& task, const std::string& plan,
                              const Toolset& tools) {
  Vocabulary words;
  for (const Tool& tool : tools.tools) {
    words.gather(tool.input.json());
    words.gather(tool.output.json());
  }
  std::vector<Parameter> parameters;
  if (task.size() <= kLongestForm)
    parameters = parameters_of(task, parse_plan(plan), words).value_or(parameters);
  PlanTemplate made;
  std::vector<Span> in_task;
  std::vector<std::pair<Span, size_t>> uses;
  for (const Parameter& parameter : parameters) {
    for (const Span span : parameter.in_plan) uses.emplace_back(span, made.holes.size());
    made.holes.push_back(parameter.hole);
    in_task.push_back(parameter.in_task);
  }
  std::ranges::sort(uses, {}, [](const auto& use) { return use.first.begin; });
  std::vector<Span> in_plan;
  for (const auto& [span, hole] : uses) {
    in_plan.push_back(span);
    made.plan_holes.push_back(hole);
  }
  made.task_parts = cut_at(task, in_task);
  made.plan_parts = cut_at(plan, in_plan);
  return made;
}

std::string PlanTemplate::pattern() const {
  std::string all = "^" + verbatim(task_parts[0]);
  for (size_t i = 0; i < holes.size(); ++i)
    all += fmt::format("({}){}", holes[i].pattern, verbatim(task_parts[i + 1]));
  return all + "$";
}

std::optional<std::string> PlanTemplate::plan_for(const std::string& task) const {
  if (holes.empty()) return task == task_parts[0] ? std::optional(plan_parts[0]) : std::nullopt;
  const std::vector<Span> match = first_match(pattern(), task);
  if (match.empty()) return std::nullopt;
  std::string plan = plan_parts[0];
  for (size_t i = 0; i < plan_holes.size(); ++i) {
    const Span span = match[plan_holes[i] + 1];
    const std::string text = task.substr(span.begin, span.end - span.begin);
    plan += (holes[plan_holes[i]].is_number ? text : source_of(text)) + plan_parts[i + 1];
  }
  return plan;
}

Value PlanTemplate::json() const {
  Value::List all;
  for (const Hole& hole : holes) all.push_back(Value::list({hole.pattern, hole.is_number}));
  Value::List uses;
  for (const size_t hole : plan_holes) uses.emplace_back(static_cast<int64_t>(hole));
  return Value::dict({{"task", Value::list({task_parts.begin(), task_parts.end()})},
                      {"holes", Value::list(all)},
                      {"plan", Value::list({plan_parts.begin(), plan_parts.end()})},
                      {"uses", Value::list(uses)}});
}

PlanTemplate PlanTemplate::from_json(const Value& json) {
  PlanTemplate made;
  for (const Value& part : json["task"].items()) made.task_parts.push_back(part.text());
  for (const Value& part : json["plan"].items()) made.plan_parts.push_back(part.text());
  for (const Value& hole : json["holes"].items())
    made.holes.push_back({hole.items().at(0).text(), hole.items().at(1).is_true()});
  for (const Value& use : json["uses"].items()) made.plan_holes.push_back(use.integer());
  return made;
}

}  // namespace sunward::agent
