#pragma once

#include "sunward/core/base/files.h"
#include "sunward/tuning/knowledge/summary.h"

namespace sunward {

struct KnowledgeReport {
  Path file;
  knowledge::Experience stored;
  int shipped_trials = 0;
  std::vector<knowledge::Lesson> lessons;  ///< Of the stored and the shipped trials.
};

struct KnowledgeChange {
  Path file;
  int rows = 0;  ///< That are new or changed there.
};

struct TechniquesReport {};

std::string terminal_text(const KnowledgeReport& report);
std::string terminal_text(const KnowledgeChange& change);
std::string terminal_text(const TechniquesReport& report);
std::string json_text(const KnowledgeReport& report);
std::string json_text(const KnowledgeChange& change);
std::string json_text(const TechniquesReport& report);

}  // namespace sunward
