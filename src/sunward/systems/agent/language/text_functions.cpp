// The methods of strings, and formatting.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/functions.h"
#include "sunward/systems/agent/language/text.h"

namespace sunward::agent {
namespace {

bool is_given(Arguments in, size_t index) { return in.size() > index && !in[index].is(Kind::none); }

Value stripped(Arguments in, bool front, bool back) {
  const std::u32string points = decoded(in[0].text());
  std::u32string marks = is_given(in, 1) ? decoded(in[1].text()) : U"";
  std::ranges::sort(marks);
  const auto goes = [&](char32_t point) {
    return is_given(in, 1) ? std::ranges::binary_search(marks, point) : is_white(point);
  };
  std::u32string_view kept = points;
  while (front && !kept.empty() && goes(kept.front())) kept.remove_prefix(1);
  while (back && !kept.empty() && goes(kept.back())) kept.remove_suffix(1);
  return encoded(kept);
}

Value words_of(const std::string& text, int64_t cuts) {
  const std::u32string points = decoded(text);
  Value words = Value::list();
  for (auto at = points.begin();
       (at = std::find_if_not(at, points.end(), is_white)) != points.end();) {
    const auto end = cuts-- == 0 ? points.end() : std::find_if(at, points.end(), is_white);
    words.append(encoded({std::exchange(at, end), end}));
  }
  return words;
}

Value split_text(Arguments in) {
  int64_t cuts = in.size() > 2 ? std::max<int64_t>(in[2].integer(), -1) : -1;
  if (!is_given(in, 1)) return words_of(in[0].text(), cuts);
  std::string_view rest = in[0].text();
  const std::string& separator = in[1].text();
  if (separator.empty()) throw PlanFault("split needs a separator that is not empty");
  Value parts = Value::list();
  for (size_t at = 0; cuts-- != 0 && (at = find_text(rest, separator)) != rest.npos;) {
    parts.append(std::string(rest.substr(0, at)));
    rest.remove_prefix(at + separator.size());
  }
  parts.append(std::string(rest));
  return parts;
}

Value joined_text(const std::string& separator, std::span<const Value> parts) {
  std::string text;
  for (const Value& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part.text();
    check_weight(static_cast<double>(text.size()));
  }
  return text;
}

Value replaced_text(Arguments in) {
  if (in[1].text().empty()) throw PlanFault("replace needs a text that is not empty");
  return joined_text(in[2].text(), split_text(in.first(2)).items());
}

Value has_affix(Arguments in, bool is_prefix) {
  const std::string& text = in[0].text();
  const Value affixes = in[1].is(Kind::list) ? in[1] : Value::list({in[1]});
  return std::ranges::any_of(affixes.items(), [&](const Value& affix) {
    return is_prefix ? text.starts_with(affix.text()) : text.ends_with(affix.text());
  });
}

std::string with_thousands(std::string digits) {
  const size_t first = digits.find_first_not_of('-');
  for (size_t at = std::min(digits.find_first_of(".%"), digits.size()); at > first + 3;)
    digits.insert(at -= 3, ",");
  return digits;
}

/// Of Python's formats, those for counts, money and shares: `03d`, `,`, `.2f`, `,.2f` and `.1%`.
Value formatted(Arguments in) {
  const std::string& form = in[1].text();
  if (form.empty()) return text_of(in[0]);
  const std::vector<Span> parts =
      first_match(R"(^(?:(0\d\d?)d?|(,?)(?:d|\.(\d\d?)([f%]))?)$)", form);
  if (parts.empty())
    throw PlanFault("{} is no format of ours, such as 03d, .2f, ,.2f or .1%", shown(form));
  const auto number = [&](size_t group) { return std::stoi(form.substr(parts[group].begin)); };
  if (form[0] == '0') return fmt::format("{:0{}d}", in[0].integer(), std::max(number(1), 1));
  const std::string digits = form.back() == 'f' ? fmt::format("{:.{}f}", in[0].real(), number(3))
                             : form.back() == '%'
                                 ? fmt::format("{:.{}f}%", 100 * in[0].real(), number(3))
                                 : std::to_string(in[0].integer());
  return form[0] == ',' ? with_thousands(digits) : digits;
}

constexpr auto kTextFunctions = std::to_array<Function>({
    {"str", 1, 1, [](Arguments in) -> Value { return text_of(in[0]); }},
    {"format", 2, 2, formatted},
    {"f'...'", 0, SIZE_MAX, [](Arguments in) { return joined_text("", in); }},
    {".lower", 1, 1, [](Arguments in) -> Value { return lowered(in[0].text()); }},
    {".upper", 1, 1, [](Arguments in) -> Value { return raised(in[0].text()); }},
    {".strip", 1, 2, [](Arguments in) { return stripped(in, true, true); }},
    {".lstrip", 1, 2, [](Arguments in) { return stripped(in, true, false); }},
    {".rstrip", 1, 2, [](Arguments in) { return stripped(in, false, true); }},
    {".split", 1, 3, split_text},
    {".join", 2, 2,
     [](Arguments in) { return joined_text(in[0].text(), sequence_of(in[1]).items()); }},
    {".replace", 3, 3, replaced_text},
    {".startswith", 2, 2, [](Arguments in) { return has_affix(in, true); }},
    {".endswith", 2, 2, [](Arguments in) { return has_affix(in, false); }},
    {".isdigit", 1, 1,
     [](Arguments in) -> Value { return !first_match("^[0-9]+$", in[0].text()).empty(); }},
});

}  // namespace

std::span<const Function> text_functions() { return kTextFunctions; }

}  // namespace sunward::agent
