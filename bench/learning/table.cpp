#include "table.h"

#include <nlohmann/json.hpp>
#include <sstream>

namespace sunward::learning {

std::string table_line(const Landscape& landscape) {
  using nlohmann::json;
  json points;
  for (const Point& point : landscape.points)
    points.push_back(
        json::array({point.schedule.text(), point.ratio, point.confirmed, point.moves}));
  const knowledge::State& state = landscape.start.state;
  return json{{"model", landscape.model},
              {"place", {state.place.style, state.place.target, state.place.machine}},
              {"kernel", state.kernel},
              {"family", state.family},
              {"cause", state.cause},
              {"shape", state.shape},
              {"gap", state.gap},
              {"seconds", landscape.start.seconds},
              {"bound", landscape.start.bound},
              {"points", points}}
             .dump() +
         "\n";
}

std::vector<Landscape> read_table(const Path& file) {
  std::vector<Landscape> table;
  std::istringstream lines(read_file(file));
  for (std::string text; std::getline(lines, text);) {
    const auto line = nlohmann::json::parse(text);
    Landscape& landscape = table.emplace_back(Landscape{line.at("model")});
    for (const auto& point : line.at("points"))
      landscape.points.push_back({parse_schedule(point[0]).value(), point[1], point[2], point[3]});
    const auto& place = line.at("place");
    const Schedule& first = landscape.points[0].schedule;
    landscape.start = {{{place[0], place[1], place[2]},
                        line.at("kernel"),
                        line.at("family"),
                        line.at("cause"),
                        line.at("shape"),
                        line.at("gap")},
                       first,
                       line.at("seconds"),
                       line.at("bound"),
                       {first.text()}};
  }
  return table;
}

}  // namespace sunward::learning
