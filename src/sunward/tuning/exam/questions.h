#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sunward/core/base/files.h"

namespace sunward::exam {

struct Question {
  std::string id;
  std::string kind;  ///< "compare", "traffic" or "buffer".
  int difficulty = 1;
  std::string prompt;
  std::string answer;  ///< A capital letter, or a count of bytes.
  double chance = 0;   ///< That a guess is right.
};

/// Kinds and difficulties take turns. A longer list starts with the shorter one.
std::vector<Question> questions(uint32_t seed, int count);

bool is_right(const Question& question, std::string_view reply);

/// Writes questions.jsonl, and reward.py, which marks as `is_right` does.
void export_questions(const std::vector<Question>& all, const Path& folder);

}  // namespace sunward::exam
