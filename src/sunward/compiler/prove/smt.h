#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "sunward/compiler/prove/formula.h"

namespace sunward::prove {

using Deadline = std::chrono::steady_clock::time_point;
/// Values of variables, by name.
using Point = std::map<std::string, int64_t>;

/// Asks Z3 whether a formula can hold, with every variable in its range.
class Smt {
 public:
  enum class Answer : uint8_t { impossible, possible, unknown };
  enum class Effort : uint8_t {
    slight,  ///< For a question that only saves work.
    full,
  };

  explicit Smt(Deadline deadline);
  Smt(const Smt&) = delete;
  Smt& operator=(const Smt&) = delete;
  ~Smt();

  /// With full effort, `example` gets a point at which a possible formula holds.
  Answer ask(const Formula& formula, Effort effort, Point& example);

 private:
  struct State;
  Deadline deadline_;
  std::unique_ptr<State> state_;  ///< Made for the first question, which many kernels never put.
};

}  // namespace sunward::prove
