#pragma once

#include <string>

#include "sunward/tuning/exam/exam.h"

namespace sunward {

struct ExamExport {
  Path folder;
  int questions = 0;
};

std::string terminal_text(const exam::Result& result);
std::string terminal_text(const ExamExport& written);
std::string json_text(const exam::Result& result);
std::string json_text(const ExamExport& written);

}  // namespace sunward
