#include "sunward/tuning/knowledge/starter.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

namespace sunward::knowledge {
namespace {

constexpr std::string_view kStarterLines =
#include "starter.jsonl.text"
    ;

double rounded(double value) { return std::round(value * 1000) / 1000; }

}  // namespace

std::vector<Trial> starter_trials() {
  std::vector<Trial> trials;
  std::istringstream lines{std::string(kStarterLines)};
  for (std::string text; std::getline(lines, text);) {
    const auto line = nlohmann::json::parse(text);
    const auto& place = line.at("place");
    const State state{{place.at(0), place.at(1), place.at(2)},
                      line.at("kernel"),
                      line.at("family"),
                      line.at("cause"),
                      line.at("shape"),
                      line.at("gap")};
    const Schedule before = parse_schedule(line.at("before")).value();
    for (const auto& move : line.at("moves")) {
      Schedule after = parse_schedule(move.at(0)).value();
      after.knobs.insert(before.knobs.begin(), before.knobs.end());
      trials.push_back({.state = state,
                        .action = action_between(before, after),
                        .before = before,
                        .after = after,
                        .outcome = move.at(2) == 1 ? Outcome::kept : Outcome::dropped,
                        .ratio = move.at(1),
                        .is_local = false});
    }
  }
  return trials;
}

std::string starter_line(const std::vector<Trial>& trials) {
  using nlohmann::ordered_json;
  ordered_json moves;
  for (const Trial& trial : trials) {
    moves.push_back(
        ordered_json::array({change_between(trial.before, trial.after).text(), rounded(trial.ratio),
                             trial.outcome == Outcome::kept ? 1 : 0}));
  }
  const State& state = trials.at(0).state;
  return ordered_json{{"place", {state.place.style, state.place.target, state.place.machine}},
                      {"kernel", state.kernel},
                      {"family", state.family},
                      {"cause", state.cause},
                      {"shape", state.shape},
                      {"gap", rounded(state.gap)},
                      {"before", trials[0].before.text()},
                      {"moves", moves}}
             .dump() +
         "\n";
}

}  // namespace sunward::knowledge
