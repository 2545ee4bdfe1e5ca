#include "sunward/analysis/profile/comparison.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "sunward/core/base/units.h"
#include "sunward/error.h"

namespace sunward::profile {
namespace {

/// Ceilings that are measured differ by this much from one probe to the next.
constexpr double kSameCeiling = 1.1;

/// How much the ceiling behind a cause grew, if it has one and both are known.
std::optional<double> growth(Cause cause, const Ceilings& before, const Ceilings& after) {
  const auto ratio = [&](double Ceilings::* rate) {
    return before.*rate > 0 && after.*rate > 0 ? std::optional(after.*rate / before.*rate)
                                               : std::nullopt;
  };
  switch (cause) {
    case Cause::memory_bandwidth: return ratio(&Ceilings::bytes_per_second);
    case Cause::arithmetic: return ratio(&Ceilings::flops_per_second);
    case Cause::instruction_issue: return ratio(&Ceilings::instructions_per_second);
    default: return std::nullopt;
  }
}

std::string limit_text(Cause cause, const Profile& before, const Profile& after) {
  const std::optional<double> factor = growth(cause, before.ceilings, after.ceilings);
  const bool changed = factor && std::abs(std::log(*factor)) > std::log(kSameCeiling);
  return fmt::format("{}{}", name_of(cause),
                     changed ? fmt::format(", whose ceiling is {:.2f}x", *factor) : "");
}

Change change_of(const Row& old, const Row& now, const Profile& before, const Profile& after) {
  const Cause cause = now.finding.cause;
  const std::string limit = limit_text(cause, before, after);
  return {now.name, old.seconds, now.seconds, cause,
          cause == old.finding.cause
              ? "still " + limit
              : fmt::format("was {}, now {}", name_of(old.finding.cause), limit)};
}

std::map<Cause, double> seconds_by_cause(const Profile& profile) {
  std::map<Cause, double> seconds;
  for (const Row& row : profile.rows) seconds[row.finding.cause] += row.seconds;
  return seconds;
}

/// Amdahl's law for bandwidth, and then what holds the rest.
std::string explanation_of(const Profile& before, const Profile& after) {
  std::map<Cause, double> now = seconds_by_cause(after);
  const double factor =
      growth(Cause::memory_bandwidth, before.ceilings, after.ceilings).value_or(1);
  std::string text;
  if (factor > kSameCeiling && before.seconds / after.seconds < factor / kSameCeiling) {
    const double share =
        std::min(seconds_by_cause(before)[Cause::memory_bandwidth] / before.seconds, 1.0);
    text = fmt::format(
        "Bandwidth is {:.2f}x, but it limited {} of the earlier time, so alone it buys at most "
        "{:.2f}x. ",
        factor, share_text(share, 1), 1 / (1 - share + (share / factor)));
    if (now.size() > 1) now.erase(Cause::memory_bandwidth);
  }
  if (now.empty()) return text;
  const auto [cause, seconds] =
      *std::ranges::max_element(now, {}, [](const auto& part) { return part.second; });
  return text + fmt::format("Now {} of the time goes to {}.",
                            share_text(std::min(seconds, after.seconds), after.seconds),
                            limit_text(cause, before, after));
}

Profile profile_from(const nlohmann::json& json) {
  const auto figure = [](const nlohmann::json& value) {
    return value.is_null() ? std::nullopt : std::optional(value.get<double>());
  };
  const auto text = [](const nlohmann::json& value) {
    return value.is_null() ? "" : value.get<std::string>();
  };
  const nlohmann::json& ceilings = json.at("ceilings");
  Profile profile{.subject = json.at("model"),
                  .runtime = json.at("runtime"),
                  .machine_name = text(json.at("machine")),
                  .ceilings = {figure(ceilings.at("bytes_per_second")).value_or(0),
                               figure(ceilings.at("flops_per_second")).value_or(0),
                               figure(ceilings.at("instructions_per_second")).value_or(0)},
                  .timing = json.at("timing"),
                  .seconds = json.at("seconds"),
                  .bound_seconds = figure(json.at("bound_seconds")),
                  .limit = text(json.at("limit")),
                  .has_counters = json.at("counters"),
                  .notes = json.at("notes")};
  if (!(profile.seconds > 0)) throw InputError("its seconds are not above 0");
  for (const nlohmann::json& own : json.value("left_out", nlohmann::json::array()))
    profile.left_out.push_back({own.at("layer"), own.at("operation"), own.at("reason")});
  for (const nlohmann::json& row : json.at("layers")) {
    profile.rows.push_back(
        {.name = row.at("name"),
         .operation = row.at("operation"),
         .layers = row.at("layers"),
         .calls = row.at("calls"),
         .seconds = row.at("seconds"),
         .bound_seconds = figure(row.at("bound_seconds")),
         .limit = text(row.at("limit")),
         .finding = {cause_named(text(row.at("cause"))), row.at("evidence"), row.at("advice")}});
  }
  return profile;
}

}  // namespace

Comparison compare(const Profile& before, const Profile& after) {
  Comparison comparison{before.subject, before.machine_name, before.seconds,
                        before.seconds / after.seconds, explanation_of(before, after)};
  std::map<std::string, const Row*> earlier;
  for (const Row& row : before.rows) earlier[row.name] = &row;
  for (const Row& row : after.rows) {
    const auto old = earlier.extract(row.name);
    comparison.changes.push_back(
        old ? change_of(*old.mapped(), row, before, after)
            : Change{row.name, {}, row.seconds, row.finding.cause, "only now"});
  }
  for (const auto& [name, row] : earlier)
    comparison.changes.push_back({name, row->seconds, {}, row->finding.cause, "only before"});
  std::ranges::stable_sort(comparison.changes, std::greater{}, [](const Change& change) {
    return std::abs(change.after.value_or(0) - change.before.value_or(0));
  });
  return comparison;
}

std::optional<Profile> read_saved_profile(const Path& file) {
  const MappedFile mapped = map_file(file);
  for (const char* key : {"\"schema\"", "\"ceilings\""}) {
    if (mapped.text().find(key) == std::string_view::npos) return std::nullopt;
  }
  try {
    return profile_from(nlohmann::json::parse(mapped.text()));
  } catch (const std::exception& error) {
    throw InputError("{} is not what `sunward profile --json` prints: {}", quote(file.string()),
                     printable(error.what()));
  }
}

}  // namespace sunward::profile
