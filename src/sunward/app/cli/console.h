#pragma once

#include <string_view>

namespace sunward::cli {

/// To standard output. Throws Error if it cannot be written, unless the reader has just left.
void print_result(std::string_view text);

/// One line of standard error that stays.
void print_message(std::string_view text);

/// Lines of standard error with the time since the start. On a terminal each replaces the one
/// before, and the last is erased on destruction.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(std::string_view text) const;

 private:
  double start_;
};

}  // namespace sunward::cli
