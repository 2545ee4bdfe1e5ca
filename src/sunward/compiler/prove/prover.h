#pragma once

#include <string>
#include <unordered_map>

#include "sunward/compiler/prove/check.h"
#include "sunward/compiler/prove/smt.h"

namespace sunward::prove {

/// Thrown for the first claim that could not be proved. Only a replay can say that it is false.
struct Doubt : std::exception {
  Doubt(int at_line, std::string about, Point near = {})
      : line(at_line), claim(std::move(about)), suspect(std::move(near)) {}

  int line;
  std::string claim;  ///< Such as "x is read inside its bounds".
  Point suspect;      ///< Where it may fail.
};

struct TimeIsUp : std::exception {};

/// A variable that the point lacks has its least value.
int64_t value_at(const Index& index, const Point& point);

/// Decides claims about indices: by algebra where that is plain, and else with Z3. Every answer of
/// true is a proof, and false means that none was found. Each call may throw TimeIsUp.
/// It remembers answers, so a name must mean the same variable in all the calls.
class Prover {
 public:
  using Effort = Smt::Effort;

  explicit Prover(Deadline deadline) : deadline_(deadline), smt_(deadline) {}

  bool implies(const Facts& facts, const Facts& goal, Effort effort = Effort::full);
  bool equal(const Facts& facts, const Index& a, const Index& b, Effort effort = Effort::full);
  bool excludes(const Facts& facts, const Formula& formula = {}, Effort effort = Effort::full);

  /// Like `excludes`, but it tells a claim that can hold, at `example()`, from a hard one.
  Smt::Answer ask(const Facts& facts, const Formula& formula = {}, Effort effort = Effort::full);

  /// What `goal` says beyond what plainly follows from `facts`.
  Facts beyond(const Facts& facts, const Facts& goal);
  /// Equal to `index` wherever the facts hold, with fewer divisions and minima.
  Index simplified(const Facts& facts, const Index& index);

  /// Where the last claim that got full effort fails, if Z3 found such a point.
  const Point& example() const { return example_; }
  void watch_time() const;

 private:
  Index simplified(const Facts& facts, const Atom& atom);
  Index divided(const Facts& facts, const Index& index, const Index& divisor, bool is_quotient);

  Deadline deadline_;
  Smt smt_;
  Point example_;
  std::unordered_map<std::string, bool> answers_;
  Facts simpler_under_;
  std::unordered_map<std::string, Index> simpler_;  ///< By the text of an atom.
};

}  // namespace sunward::prove
