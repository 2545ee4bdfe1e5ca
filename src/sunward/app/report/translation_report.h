#pragma once

#include <cstdint>
#include <string>

namespace sunward {

struct TranslationReport {
  std::string output;
  std::string model;
  int attempts = 0;
  int64_t tokens = 0;
};

std::string terminal_text(const TranslationReport& report);
std::string json_text(const TranslationReport& report);

}  // namespace sunward
