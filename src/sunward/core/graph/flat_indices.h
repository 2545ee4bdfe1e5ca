#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sunward/core/graph/index.h"

namespace sunward {

/// Indices without size symbols or unknown tables, as one list of steps that is quick to evaluate
/// many times. A step's result goes in the slot with the step's number. The first slots are the
/// axes.
class FlatIndices {
 public:
  using Slot = size_t;

  struct Step {
    enum class Kind : uint8_t {
      axis,
      sum,
      product,
      minimum,
      quotient,
      remainder,
      exclusive_or,
      lookup
    };
    struct Operand {
      Slot slot = 0;
      int64_t coefficient = 1;  ///< In a sum.
    };

    Kind kind = Kind::axis;
    std::vector<Operand> operands;
    int64_t constant = 0;               ///< A sum's constant term, or the divisor.
    std::shared_ptr<const Dims> table;  ///< A lookup's, with its range.
    Range range;
  };

  explicit FlatIndices(const Axes& axes);

  Slot add(const Index& index);
  const std::vector<Step>& steps() const { return steps_; }

  /// Given the axes at the front of `slots`, these two fill in the rest.
  void evaluate(std::vector<int64_t>& slots) const;
  /// A range holds every value that occurs, and is exact where the axes are single points.
  void evaluate(std::vector<Range>& slots) const;

 private:
  Slot add(const Atom& atom);
  Slot push(Step step);

  std::vector<Step> steps_;
  std::map<std::string, Slot> atoms_;
};

/// Some axes, and the formulas that tie them to each other and to no other axis.
struct CoupledAxes {
  Axes axes;
  std::vector<size_t> formulas;  ///< Places in the list that was given.
};

/// Splits the axes that `formulas` use into independent groups.
/// A formula that uses none of them is a group without axes.
std::vector<CoupledAxes> couple_axes(const Axes& axes, const Indices& formulas);

}  // namespace sunward
