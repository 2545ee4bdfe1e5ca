#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/core/base/files.h"
#include "sunward/systems/agent/language/program.h"

namespace sunward::agent {

/// What runs on one site have measured. It keeps the latest samples, and no argument or answer.
class History {
 public:
  /// The names under which other work than tools is timed. No tool can have them.
  static constexpr const char* kOpen = "(open)";
  static constexpr const char* kOpenFirst = "(open in a new context)";
  static constexpr const char* kAsk = "(ask)";

  /// A file that is missing or damaged gives an empty history.
  static History load(const Path& file);
  void save(const Path& file) const;

  /// `others` is the mean number of jobs that ran beside it.
  void add_latency(const std::string& name, double seconds, double others);
  /// A branch's test as 0 or 1, or a loop's number of passes.
  void add_flow(const std::string& shape, const Instruction& instruction, double value);

  /// The time that a job loses for each other one, as they share the cores or the site.
  double crowding() const;
  /// Sorted, and as if each had run alone.
  std::vector<double> latencies(const std::string& name, double crowding) const;
  std::vector<double> flow(const std::string& shape, const Instruction& instruction) const;

 private:
  struct Sample {
    double seconds;
    double others;
  };

  std::map<std::string, std::vector<Sample>> latencies_;
  std::map<std::string, std::vector<double>> flows_;
};

/// The same for plans that differ only in their constants.
std::string shape_of(const Program& program);

}  // namespace sunward::agent
