// The output of `perf stat`: as it prints it for people, with -x, or with -j.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sunward/analysis/profile/readers/printed_text.h"
#include "sunward/analysis/profile/readers/readers.h"
#include "sunward/core/base/quantity.h"
#include "sunward/error.h"

namespace sunward::profile {
namespace {

constexpr std::string_view kTitle = "Performance counter stats for ";

struct Count {
  size_t line = 0;
  std::string value;
  std::string unit;
  std::string event;
  std::string cpus_used;  ///< Beside a clock.
};

struct Section {
  std::string command;
  std::vector<Count> counts;
};

/// "cycles" for "cycles:u" and "cpu_core/cycles/".
std::string plain_event(std::string_view event) {
  event.remove_prefix(event.find('/') + 1);
  return std::string(event.substr(0, event.find_first_of("/:")));
}

bool is_clock(const std::string& event) { return event == "task-clock" || event == "cpu-clock"; }

std::optional<Reading> reading_of(const std::string& event) {
  if (event == "instructions") return Reading::instructions;
  if (event == "cycles" || event == "cpu-cycles") return Reading::cycles;
  if (event == "cache-misses" || event == "LLC-load-misses") return Reading::cache_misses;
  return is_clock(event) ? std::optional(Reading::busy_seconds) : std::nullopt;
}

std::string_view next_word(std::string_view& text) {
  text = trimmed(text);
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  text.remove_prefix(word.size());
  return word;
}

/// Such as "18,003.70 msec task-clock   # 1.000 CPUs utilized".
std::optional<Count> plain_count(std::string_view line) {
  const size_t hash = std::min(line.find('#'), line.size());
  std::string_view remark = line.substr(std::min(hash + 1, line.size()));
  std::string_view rest = trimmed(line.substr(0, hash));
  if (rest.empty() || rest[0] < '0' || rest[0] > '9') return std::nullopt;
  const size_t letters =
      rest.find_first_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ+");
  Count count{.value = std::string(trimmed(rest.substr(0, letters)))};
  rest.remove_prefix(std::min(letters, rest.size()));
  if (rest.find("time elapsed") != std::string_view::npos) {
    rest = rest.substr(0, rest.find(" time elapsed"));
    return Count{0, count.value, std::string(rest.substr(rest.rfind(' ') + 1)), "elapsed"};
  }
  count.event = plain_event(next_word(rest));
  if (const std::string second = plain_event(next_word(rest)); reading_of(second))
    count.unit = std::exchange(count.event, second);
  if (remark.find("CPUs") != std::string_view::npos) count.cpus_used = next_word(remark);
  return count;
}

std::optional<Count> separated_count(std::string_view line) {
  for (const char separator : {',', ';', '\t'}) {
    const std::vector<std::string> fields = fields_of(line, separator);
    if (fields.size() < 5) continue;
    const std::string event = plain_event(fields[2]);
    if (!reading_of(event) && event != "duration_time") continue;
    const bool has_cpus = fields.back().starts_with("CPUs");
    return Count{0, fields[0], fields[1], event, has_cpus ? fields.end()[-2] : ""};
  }
  return std::nullopt;
}

std::optional<Count> json_count(std::string_view line) {
  constexpr size_t kLongestLine = 1000;
  if (!line.starts_with("{\"counter-value\"") || line.size() > kLongestLine) return std::nullopt;
  // Some versions of perf leave a line without its brace.
  auto json =
      nlohmann::json::parse(std::string(line) + (line.ends_with('}') ? "" : "}"), nullptr, false);
  if (!json.is_object()) return Count{0, std::string(line), "", "instructions"};
  const auto text = [&](const char* key) {
    return json[key].is_string() ? json[key].get<std::string>() : json[key].dump();
  };
  const bool has_cpus = text("metric-unit").starts_with("CPUs");
  return Count{0, text("counter-value"), text("unit"), plain_event(text("event")),
               has_cpus ? text("metric-value") : ""};
}

std::vector<Section> sections_of(std::string_view text) {
  std::vector<Section> sections;
  bool has_titles = false;
  size_t number = 0;
  for (std::string_view line : lines_of(text)) {
    ++number;
    line = trimmed(line);
    if (line.starts_with(kTitle)) {
      const size_t start = line.find('\'') + 1;
      sections.push_back({std::string(line.substr(start, line.rfind('\'') - start))});
      has_titles = true;
    }
    std::optional<Count> count = has_titles ? plain_count(line) : json_count(line);
    if (!has_titles && !count) count = separated_count(line);
    if (!count || count->value.starts_with('<')) continue;
    if (sections.empty()) sections.push_back({"the whole program"});
    count->line = number;
    sections.back().counts.push_back(*std::move(count));
  }
  return sections;
}

double amount_of(const Count& count, const NumberStyle& style, bool is_time) {
  const std::optional<double> value = style.read(count.value);
  if (!value || *value < 0)
    throw InputError("line {}: {} is not an amount", count.line, quote(count.value));
  static const std::map<std::string, double> times{
      {"msec", 1e-3}, {"ns", 1e-9}, {"seconds", 1}, {"", 1e-9}};
  if (is_time ? !times.contains(count.unit) : !count.unit.empty())
    throw InputError("line {}: {} is not a unit for {}", count.line, quote(count.unit),
                     count.event);
  return is_time ? *value * times.at(count.unit) : *value;
}

Observation observation_of(const Section& section) {
  NumberStyle style;
  for (const Count& count : section.counts) style.notice(count.value);
  Observation run{.name = section.command, .operation = "program"};
  std::map<std::string, double> totals;  // A hybrid CPU counts each kind of core apart.
  double cpus_used = 0;
  for (const Count& count : section.counts) {
    if (count.event == "elapsed" || count.event == "duration_time")
      run.seconds = amount_of(count, style, true);
    if (reading_of(count.event))
      totals[count.event] += amount_of(count, style, is_clock(count.event));
    if (is_clock(count.event)) cpus_used = style.read(count.cpus_used).value_or(0);
  }
  for (const auto& [event, total] : totals) {
    double& reading = run.readings[reading_of(event).value()];
    reading = std::max(reading, total);
  }
  if (run.seconds == 0 && cpus_used > 0)
    run.seconds = run[Reading::busy_seconds].value_or(0) / cpus_used;
  if (run.seconds > 0) return run;
  throw InputError(
      "line {}: the counts end with no elapsed time; add -e duration_time, or is the file cut "
      "short?",
      section.counts.empty() ? 1 : section.counts.back().line);
}

}  // namespace

std::optional<Recording> parse_perf_stat(std::string_view text) {
  const std::vector<Section> sections = sections_of(text);
  if (sections.empty()) return std::nullopt;
  Recording recording{.tool = Tool::perf_stat};
  for (const Section& section : sections) recording.kernels.push_back(observation_of(section));
  return recording;
}

}  // namespace sunward::profile
