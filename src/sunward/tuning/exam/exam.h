#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sunward/tuning/chat/client.h"

namespace sunward::exam {

struct Settings {
  uint32_t seed = 1;
  int questions = 45;
  int runs = 3;
  int revisions = 0;
  bool feedback = false;  ///< Whether a program's revision is told how it did on practice cases.
  std::string track = "both";  ///< Or "questions", or "construction".
  std::string log;  ///< If empty, a file in the cache that is removed when the exam is over.
};

struct Score {
  std::string kind;    ///< A kind of question, "questions" for them all, or "construction".
  int difficulty = 0;  ///< 0 for all together.
  int round = 0;       ///< How many revisions came before.
  int attempts = 0;
  int right = 0;
  double chance = 0;
  double low = 0;  ///< Of the 95% interval.
  double high = 0;

  double accuracy() const { return static_cast<double>(right) / attempts; }
};

struct Result {
  std::string model;
  Settings settings;
  std::vector<Score> scores;
  int resumed = 0;     ///< Replies that came from the log.
  int incomplete = 0;  ///< Replies that were cut off, refused or malformed; they count as wrong.
  int64_t tokens = 0;
};

Result sit(const Settings& settings, chat::Client& client,
           const std::function<void(std::string_view)>& progress);

}  // namespace sunward::exam
