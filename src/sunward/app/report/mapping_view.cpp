#include <fmt/format.h>

#include "sunward/analysis/bound/mapping/study_file.h"
#include "sunward/app/report/document.h"
#include "sunward/app/report/layout.h"
#include "sunward/app/report/mapping_report.h"
#include "sunward/core/base/units.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using mapping::Found;
using mapping::Study;

constexpr size_t kCurveRows = 16;

std::vector<std::string> axis_names(const Study& study, const mapping::AxisSet& axes) {
  std::vector<std::string> names;
  for (int axis = 0; axis < study.workload.axis_count(); ++axis) {
    if (axes[axis]) names.push_back(study.workload.axes[axis]);
  }
  return names;
}

const mapping::Buffer& buffer_of(const Study& study, const Found& found, size_t level) {
  return study.architecture.buffers[found.mapping.levels[level].buffer];
}

std::string time_text(const mapping::Cost& cost) {
  if (cost.seconds == 0) return "not modelled: the architecture gives no rates";
  return fmt::format("{} modelled, limited by {}", seconds_text(cost.seconds),
                     printable(cost.limit));
}

std::string cost_text(const Study& study, const Found& found) {
  using enum Table::Kind;
  const mapping::Cost& cost = found.cost;
  std::vector<Fact> facts{
      {"Traffic", fmt::format("{} ({} bytes) to and from {}", bytes_text(cost.traffic_bytes()),
                              cost.traffic_bytes(), printable(study.architecture.main_memory))}};
  Table table{{{"Level", name},
               {"Tensor", name},
               {"Read", figure},
               {"Written", figure},
               {"Holds", figure},
               {"Moves again for", detail}}};
  for (size_t level = 0; level < cost.levels.size(); ++level) {
    const mapping::LevelCost& own = cost.levels[level];
    const mapping::Buffer& buffer = buffer_of(study, found, level);
    facts.push_back({"Room", fmt::format("{}: {} of {}, which {}{}", printable(buffer.name),
                                         bytes_text(own.buffer_bytes), bytes_text(buffer.bytes),
                                         own.fits ? "fits" : "does not fit",
                                         buffer.count > 1 ? fmt::format("; {} of {} copies work",
                                                                        own.copies, buffer.count)
                                                          : "")});
    for (size_t i = 0; i < own.operands.size(); ++i) {
      const mapping::OperandCost& each = own.operands[i];
      table.rows.push_back(
          {printable(buffer.name), study.workload.operands[i].text, bytes_text(each.read_bytes),
           bytes_text(each.written_bytes), bytes_text(each.buffer_bytes),
           fmt::format("{}", fmt::join(axis_names(study, each.repeated_by), ", "))});
    }
  }
  facts.push_back({"Time", time_text(cost)});
  return lay_out(facts) + "\n" + lay_out(table);
}

std::string reason_of(const MappingReport& report, const mapping::Ranked& ranked) {
  const Found& best = report.ranked[0].found;
  const Found& own = ranked.found;
  if (!own.cost.fits()) return "It does not fit.";
  if (!ranked.difference) {
    return own.cost.seconds > best.cost.seconds
               ? fmt::format("It moves no more, but {} takes longer.", own.cost.limit)
               : "It moves no more than the best.";
  }
  const auto [level, i, extra_bytes] = *ranked.difference;
  const auto loops = [&, level = level, i = i](const Found& found) {
    const auto names = axis_names(report.study, found.cost.levels[level].operands[i].repeated_by);
    return names.empty()
               ? "each tile once"
               : fmt::format("its tiles again for each step of {}", fmt::join(names, " and "));
  };
  return fmt::format("{} moves {} more through {}: {}{}.", report.study.workload.operands[i].text,
                     bytes_text(extra_bytes), buffer_of(report.study, own, level).name, loops(own),
                     loops(own) == loops(best) ? ", as in the best, but with smaller tiles"
                                               : ", where the best moves " + loops(best));
}

std::string tiles_text(const Study& study, const mapping::Level& level) {
  std::vector<std::string> loops;
  for (const int axis : level.order)
    loops.push_back(fmt::format("{}={}", study.workload.axes[axis], level.tiles[axis]));
  return fmt::format("{}", fmt::join(loops, " "));
}

/// The last point, and the best one for each of some sizes, evenly spaced by ratio.
std::vector<const Found*> sample_of(const std::vector<Found>& curve) {
  const auto need = [](const Found& found) {
    return static_cast<double>(found.cost.levels[0].buffer_bytes);
  };
  const double ratio = std::pow(need(curve.back()) / need(curve.front()), 1.0 / kCurveRows);
  std::vector<const Found*> sample;
  for (const Found& point : curve) {
    if (sample.empty() || need(point) >= ratio * need(*sample.back()) || &point == &curve.back())
      sample.push_back(&point);
  }
  return sample;
}

Json loops_json(const Study& study, const mapping::Level& level) {
  Json json{{"tiles", Json::object()}, {"order", Json::array()}, {"spatial", Json::object()}};
  for (const int axis : level.order) {
    const std::string& name = study.workload.axes[axis];
    json["tiles"][name] = level.tiles[axis];
    json["order"].push_back(name);
    if (level.spatial[axis] > 1) json["spatial"][name] = level.spatial[axis];
  }
  return json;
}

Json level_json(const Study& study, const Found& found, size_t level) {
  const mapping::LevelCost& own = found.cost.levels[level];
  Json json{{"name", buffer_of(study, found, level).name},
            {"traffic_bytes", own.traffic_bytes},
            {"buffer_bytes", own.buffer_bytes},
            {"capacity_bytes", buffer_of(study, found, level).bytes},
            {"fits", own.fits},
            {"copies", own.copies}};
  json.update(loops_json(study, found.mapping.levels[level]));
  for (size_t i = 0; i < own.operands.size(); ++i) {
    const mapping::OperandCost& each = own.operands[i];
    json["tensors"].push_back({{"name", study.workload.operands[i].tensor},
                               {"access", study.workload.operands[i].text},
                               {"traffic_bytes", each.traffic_bytes()},
                               {"read_bytes", each.read_bytes},
                               {"written_bytes", each.written_bytes},
                               {"buffer_bytes", each.buffer_bytes},
                               {"repeated_by", axis_names(study, each.repeated_by)}});
  }
  return json;
}

Json cost_json(const Study& study, const Found& found) {
  const mapping::Cost& cost = found.cost;
  const bool is_timed = cost.seconds > 0;
  Json json{{"traffic_bytes", cost.traffic_bytes()},
            {"buffer_bytes", cost.levels[0].buffer_bytes},
            {"fits", cost.fits()},
            {"flops", cost.flops},
            {"seconds", is_timed ? Json(cost.seconds) : Json()},
            {"timing", is_timed ? "modelled" : "none"},
            {"limit", is_timed ? Json(cost.limit) : Json()}};
  for (size_t level = 0; level < cost.levels.size(); ++level)
    json["levels"].push_back(level_json(study, found, level));
  return json;
}

}  // namespace

std::string terminal_text(const MappingReport& report) {
  using enum Table::Kind;
  const Found& best = report.ranked[0].found;
  if (report.ranked.size() == 1)
    return heading(printable(best.mapping.name)) + cost_text(report.study, best);
  Table table{
      {{"Mapping", name}, {"Traffic", figure}, {"Buffer", figure}, {"Fits"}, {"Modelled", figure}}};
  std::vector<Fact> reasons;
  for (const mapping::Ranked& ranked : report.ranked) {
    const auto& [own, cost] = ranked.found;
    table.rows.push_back({printable(own.name), bytes_text(cost.traffic_bytes()),
                          bytes_text(cost.levels[0].buffer_bytes), cost.fits() ? "yes" : "no",
                          cost.seconds > 0 ? seconds_text(cost.seconds) : "-"});
    if (&ranked.found != &best)
      reasons.push_back({shortened(printable(own.name), 30), printable(reason_of(report, ranked))});
  }
  return heading(best.cost.fits() ? "Best: " + printable(best.mapping.name) : "None of them fits") +
         lay_out(table) + "\n" + lay_out(reasons);
}

std::string terminal_text(const MappingSearchReport& report) {
  using enum Table::Kind;
  const mapping::Search& search = report.search;
  Table table{
      {{"Buffer", figure}, {"Least traffic", figure}, {"Tiles, outermost loop first", detail}}};
  for (const Found* point : sample_of(search.curve)) {
    table.rows.push_back({bytes_text(point->cost.levels[0].buffer_bytes),
                          bytes_text(point->cost.traffic_bytes()),
                          tiles_text(report.study, point->mapping.levels[0])});
  }
  return heading(fmt::format("{} {}",
                             search.is_exhaustive ? "The best of all" : "The best found in",
                             count_text(search.tried, "mapping"))) +
         printable_lines(mapping_text(report.study, search.best.mapping)) + "\n\n" +
         cost_text(report.study, search.best) + "\n" + lay_out(table);
}

std::string json_text(const MappingReport& report) {
  Json json = cost_json(report.study, report.ranked[0].found);
  if (report.ranked.size() == 1) return document(json);
  json["best"] = report.ranked[0].found.mapping.name;
  for (const mapping::Ranked& ranked : report.ranked) {
    Json& own = json["mappings"].emplace_back(Json{{"name", ranked.found.mapping.name}});
    own.update(cost_json(report.study, ranked.found));
    own["reason"] = &ranked == report.ranked.data() ? Json() : Json(reason_of(report, ranked));
    own["tensor"] = ranked.difference
                        ? Json(report.study.workload.operands[ranked.difference->operand].tensor)
                        : Json();
  }
  return document(json);
}

std::string json_text(const MappingSearchReport& report) {
  Json json = cost_json(report.study, report.search.best);
  json.update({{"mapping", mapping_text(report.study, report.search.best.mapping)},
               {"tried", report.search.tried},
               {"exhaustive", report.search.is_exhaustive}});
  for (const auto& [own, cost] : report.search.curve) {
    json["curve"]
        .emplace_back(Json{{"buffer_bytes", cost.levels[0].buffer_bytes},
                           {"traffic_bytes", cost.traffic_bytes()}})
        .update(loops_json(report.study, own.levels[0]));
  }
  return document(json);
}

}  // namespace sunward
