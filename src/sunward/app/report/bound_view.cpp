#include <fmt/format.h>

#include <algorithm>

#include "sunward/analysis/bound/resources.h"
#include "sunward/app/report/left_out_view.h"
#include "sunward/app/report/split_view.h"
#include "sunward/app/report/views.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

using enum Table::Kind;

constexpr size_t kLayersShown = 15;
constexpr size_t kFusionsShown = 5;

std::string flops_text(int64_t flops) { return metric_text(static_cast<double>(flops), "FLOP"); }

std::string timed(double seconds, std::string_view what, const std::string& limit) {
  return fmt::format("{} {} (limit: {})", seconds_text(seconds), what, printable(limit));
}

std::string machine_text(const Machine& machine) {
  if (machine.is_gpu()) return printable(machine.name);
  return fmt::format("{}, {}", printable(machine.name), count_text(machine.threads, "thread"));
}

std::string cache_aware_text(const Bound& bound) {
  const std::string text =
      timed(bound.cache_aware_seconds, "with finite caches", bound.cache_aware_limit);
  const LevelTraffic& main = bound.traffic.back();
  if (main.cache_aware_bytes <= 1.01 * main.fused_bytes) return text;
  return fmt::format("{}; {} moves {}, and not {}", text, printable(main.name),
                     cell::bytes(main.cache_aware_bytes).text, cell::bytes(main.fused_bytes).text);
}

std::vector<Fact> bound_facts(const BoundReport& report) {
  const BoundCase& first = report.cases.at(0);
  const Bound& bound = first.bound;
  std::vector<Fact> facts{
      {"Bound", timed(bound.fused_seconds, "for any implementation", bound.limit)},
      {"Cache-aware", cache_aware_text(bound)},
      {"Unfused",
       timed(bound.unfused_seconds, "for one that runs layer by layer", bound.unfused_limit)},
      {"Work",
       fmt::format("{} in matmuls and convolutions, {} elsewhere{}",
                   flops_text(bound.work.contraction_flops), flops_text(bound.work.other_flops),
                   report.backward ? ", forward and backward" : "")},
      {"Traffic",
       fmt::format("{} read, {} written, with {} caches", bytes_text(bound.work.bytes_read),
                   bytes_text(bound.work.bytes_written),
                   report.cache == CacheState::warm ? "warm" : "cold")},
      {"Machine", machine_text(first.machine)}};
  if (!first.settings.empty()) facts.insert(facts.begin(), {"Case", settings_text(first)});
  if (!first.arithmetic.empty()) facts.push_back({"Arithmetic", first.arithmetic});
  if (!report.left_out.empty()) facts.push_back(left_out_fact(report.left_out));
  if (first.tokens > 0)
    facts.push_back({"Tokens", fmt::format("at most {} a second",
                                           cell::count(first.tokens_per_second()).text)});
  std::ranges::move(split_facts(report), std::back_inserter(facts));
  if (!report.mode.empty()) facts.push_back({"Mode", report.mode});
  for (const auto& [dimension, size] : first.dims_at_maximum)
    facts.push_back(
        {"Size", fmt::format("{} is {}, the maximum of its range", quote(dimension), size)});
  for (const std::string& note : report.notes) facts.push_back({"Note", note});
  return facts;
}

std::vector<LayerBound> largest_first(std::vector<LayerBound> layers) {
  std::ranges::stable_sort(layers, std::greater{}, &LayerBound::seconds);
  return layers;
}

/// One entry for the layers that differ only in their numbers, as those of repeated blocks do.
Bound with_repeats_summed(Bound bound) {
  std::vector<LayerBound> kinds;
  std::vector<int64_t> counts;
  std::map<std::tuple<std::string, std::string, double, double>, size_t> places;
  for (const LayerBound& layer : bound.layers) {
    std::string stem = layer.name;
    std::erase_if(stem, [](char c) { return c >= '0' && c <= '9'; });
    const auto [place, is_new] = places.try_emplace(
        {stem, layer.operation, layer.work.flops(), layer.work.bytes()}, kinds.size());
    if (is_new) kinds.push_back(layer);
    counts.resize(kinds.size());
    ++counts[place->second];
    if (is_new) continue;
    kinds[place->second].seconds += layer.seconds;
    kinds[place->second].work += layer.work;
  }
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (counts[i] > 1) kinds[i].name += fmt::format(" (x{})", counts[i]);
  }
  bound.layers = std::move(kinds);
  return bound;
}

Sheet layer_sheet(const std::vector<LayerBound>& layers, double total_seconds) {
  Sheet sheet{"Each layer's part of the unfused bound, largest first",
              {{"Layer", name},
               {"Operation", detail},
               {"Work", figure},
               {"Traffic", figure},
               {"Bound", figure},
               {"Share", figure},
               {"Limit", word}}};
  for (const LayerBound& layer : layers) {
    sheet.rows.push_back({cell::text(layer.name), cell::text(layer.operation),
                          cell::metric(layer.work.flops(), "FLOP"), cell::bytes(layer.work.bytes()),
                          cell::seconds(layer.seconds), cell::share(layer.seconds, total_seconds),
                          cell::text(layer.limit)});
  }
  return sheet;
}

/// The largest layers, and then one entry for all the others, so that they still add up.
Bound with_rest_summed(Bound bound) {
  bound.layers = largest_first(std::move(bound.layers));
  if (bound.layers.size() <= kLayersShown + 1) return bound;
  LayerBound rest{.name = "(all others)"};
  for (const LayerBound& layer : std::span(bound.layers).subspan(kLayersShown)) {
    rest.work += layer.work;
    rest.seconds += layer.seconds;
  }
  bound.layers.resize(kLayersShown);
  bound.layers.push_back(std::move(rest));
  return bound;
}

Sheet case_sheet(const std::vector<BoundCase>& cases) {
  Sheet sheet{"All cases", {{"Machine", name}}};
  const bool has_tokens = cases[0].tokens > 0;
  for (const auto& [key, value] : cases[0].settings)
    sheet.columns.push_back({printable(key), word});
  sheet.columns.insert(sheet.columns.end(), {{"Cache-aware", figure},
                                             {has_tokens ? "Tokens/s" : "Speed", figure},
                                             {"Limit", detail},
                                             {"Fits", word},
                                             {"Fused", figure},
                                             {"Unfused", figure}});
  for (const BoundCase& own : cases) {
    const Bound& bound = own.bound;
    std::vector<Sheet::Cell>& row = sheet.rows.emplace_back(1, cell::text(own.machine_name));
    for (const auto& [key, value] : own.settings) row.push_back(cell::text(value));
    const bool is_granted = !bound::unlisted_types(own.machine, bound.least).empty();
    const std::optional<double> speed =
        bound.cache_aware_seconds > 0
            ? std::optional(cases[0].bound.cache_aware_seconds / bound.cache_aware_seconds)
            : std::nullopt;
    row.insert(row.end(),
               {cell::seconds(bound.cache_aware_seconds),
                has_tokens ? cell::count(own.tokens_per_second()) : cell::ratio(speed),
                cell::text((is_granted ? "unlisted type; " : "") + bound.cache_aware_limit),
                cell::text(fits_in_memory(bound, own.machine) ? "yes" : "no"),
                cell::seconds(bound.fused_seconds), cell::seconds(bound.unfused_seconds)});
  }
  return sheet;
}

Sheet fusion_sheet(const BoundReport& report) {
  Sheet sheet{"The fusions that would save most",
              {{"Operations", detail},
               {"Such as from", name},
               {"Times", figure},
               {"Traffic saved", figure},
               {"Time saved", figure},
               {"Of unfused", figure}}};
  for (const Fusion& fusion : report.fusions) {
    sheet.rows.push_back(
        {cell::text(fusion.operations), cell::text(fusion.layers[0]), cell::count(fusion.count),
         cell::bytes(fusion.saved_bytes), cell::seconds(fusion.saved_seconds),
         cell::share(fusion.saved_seconds, report.cases[0].bound.unfused_seconds)});
  }
  return sheet;
}

Sheet deadline_sheet(const BoundCase& own, const Deadline& deadline) {
  Sheet sheet{
      fmt::format("{} takes {} in {}, {} and {} of memory{}", seconds_text(deadline.seconds),
                  metric_text(deadline.flops_per_second, "FLOP/s"), name_of(deadline.type),
                  metric_text(deadline.bytes_per_second, "B/s"), bytes_text(deadline.memory_bytes),
                  own.settings.empty() ? "" : ": " + settings_text(own)),
      {{"Machine", name},
       {"Bound", figure},
       {"Of deadline", figure},
       {"Limit", detail},
       {"Verdict", word},
       {"Least devices", figure}}};
  for (const Deadline::Candidate& machine : deadline.machines) {
    sheet.rows.push_back({cell::text(machine.name), cell::seconds(machine.seconds),
                          cell::share(machine.seconds, deadline.seconds), cell::text(machine.limit),
                          cell::text(machine.may_meet(deadline.seconds)   ? "possible"
                                     : machine.seconds > deadline.seconds ? "too slow"
                                                                          : "too little memory"),
                          cell::count(machine.least_devices)});
  }
  return sheet;
}

Sheet placement_sheet(const std::vector<BoundCase>& cases) {
  Sheet sheet{"With a second tier of memory, and its speed over the fast tier alone",
              {{"Case", name},
               {"Slow", figure},
               {"Fast only", figure},
               {"Prefetching", figure},
               {"Speed", figure},
               {"Concurrent", figure},
               {"Speed", figure}}};
  for (const BoundCase& own : cases) {
    if (!own.placement) continue;
    const PlacementBounds& bounds = *own.placement;
    const auto speed = [&](double seconds) {
      const bool is_known = bounds.fast_only && seconds > 0;
      return cell::ratio(is_known ? std::optional(*bounds.fast_only / seconds) : std::nullopt);
    };
    sheet.rows.push_back(
        {cell::text(own.machine_name + (own.settings.empty() ? "" : ", ") + settings_text(own)),
         cell::share(bounds.slow_share), cell::seconds(bounds.fast_only),
         cell::seconds(bounds.prefetching), speed(bounds.prefetching),
         cell::seconds(bounds.concurrent), speed(bounds.concurrent)});
  }
  return sheet;
}

/// Those that only some questions and machines have.
std::vector<Sheet> further_sheets(const BoundReport& report) {
  std::vector<Sheet> sheets{placement_sheet(report.cases)};
  for (const BoundCase& own : report.cases) {
    if (own.deadline) sheets.push_back(deadline_sheet(own, *own.deadline));
  }
  std::erase_if(sheets, [](const Sheet& sheet) { return sheet.rows.empty(); });
  return sheets;
}

}  // namespace

Page page_of(const BoundReport& report) {
  const BoundCase& first = report.cases.at(0);
  const Bound& bound = first.bound;
  Page page{
      .title = printable(report.model.string()),
      .verdict = fmt::format("Nothing runs this in less than {} on {}; the limit is {}.",
                             seconds_text(bound.cache_aware_seconds), printable(first.machine.name),
                             printable(bound.cache_aware_limit)),
      .facts = bound_facts(report),
      .roofs = roofs_of(first.machine, bound::main_type(bound.least)),
      .marks_are_bounds = true,
      .sheets = further_sheets(report)};
  for (const LayerBound& layer : largest_first(
           bound.layers.size() > kLayersShown ? with_repeats_summed(bound).layers : bound.layers))
    page.marks.push_back(mark_of(layer.name, layer.seconds, layer.seconds, layer.work));
  if (report.cases.size() > 1) page.sheets.insert(page.sheets.begin(), case_sheet(report.cases));
  page.sheets.push_back(layer_sheet(largest_first(bound.layers), bound.unfused_seconds));
  if (!report.fusions.empty()) page.sheets.push_back(fusion_sheet(report));
  if (!report.left_out.empty()) page.sheets.push_back(left_out_sheet(report.left_out));
  // They go after the first sheet, which is the one that is exported.
  const std::vector<Sheet> splits = split_sheets(report);
  page.sheets.insert(page.sheets.begin() + 1, splits.begin(), splits.end());
  return page;
}

std::string terminal_text(const BoundReport& report, bool all_layers) {
  std::string text = heading(printable(report.model.string())) + lay_out(bound_facts(report));
  const Bound& bound = report.cases[0].bound;
  const bool is_abridged = !all_layers && bound.layers.size() > kLayersShown;
  Sheet layers = layer_sheet(is_abridged ? with_rest_summed(with_repeats_summed(bound)).layers
                                         : largest_first(bound.layers),
                             bound.unfused_seconds);
  if (is_abridged) {
    layers.title = fmt::format(
        "The largest of {} layers, run one by one, with repeats summed (--all lists each)",
        bound.layers.size());
  }
  text += "\n" + lay_out(layers);
  if (!report.fusions.empty())
    text += "\n" + lay_out(fusion_sheet(report), all_layers ? SIZE_MAX : kFusionsShown);
  if (!report.left_out.empty())
    text += "\n" + lay_out(left_out_sheet(report.left_out), all_layers ? SIZE_MAX : kLayersShown);
  if (report.cases.size() > 1) {
    // The other two levels fit only beside few settings.
    const size_t settings = report.cases[0].settings.size();
    text +=
        "\n" + lay_out(case_sheet(report.cases), SIZE_MAX, settings > 1 ? 5 + settings : SIZE_MAX);
  }
  for (const Sheet& sheet : further_sheets(report)) text += "\n" + lay_out(sheet);
  for (const Sheet& sheet : split_sheets(report)) text += "\n" + lay_out(sheet);
  return text;
}

}  // namespace sunward
