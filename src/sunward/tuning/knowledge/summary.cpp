#include "sunward/tuning/knowledge/summary.h"

#include <algorithm>
#include <cmath>

#include "sunward/tuning/knowledge/beliefs.h"

namespace sunward::knowledge {

std::vector<Lesson> lessons_of(const Experience& experience) {
  Beliefs beliefs;
  beliefs.add(experience);
  std::map<std::array<std::string, 4>, std::vector<const Trial*>> groups;
  for (const Trial& trial : experience.trials)
    groups[{trial.state.place.target, trial.state.family, trial.state.cause, trial.action}]
        .push_back(&trial);
  std::vector<Lesson> lessons;
  for (const auto& [key, trials] : groups) {
    Lesson lesson{key[0], key[1], key[2], key[3], static_cast<int>(trials.size())};
    double log_ratio = 0;
    for (const Trial* trial : trials) {
      lesson.local += trial->is_local ? 1 : 0;
      lesson.kept += trial->outcome == Outcome::kept ? 1 : 0;
      lesson.failed += trial->outcome == Outcome::failed ? 1 : 0;
      lesson.best_ratio =
          trial == trials[0] ? trial->ratio : std::min(lesson.best_ratio, trial->ratio);
      log_ratio += std::log(trial->ratio);
    }
    lesson.ratio = std::exp(log_ratio / std::max(lesson.trials - lesson.failed, 1));
    lesson.constraint = beliefs.constraint_on(trials[0]->state, lesson.action).value_or("");
    lessons.push_back(std::move(lesson));
  }
  std::ranges::stable_sort(lessons, std::greater{}, &Lesson::kept);
  return lessons;
}

}  // namespace sunward::knowledge
