#include "sunward/compiler/prove/bisect.h"

#include <algorithm>
#include <set>
#include <span>

#include "sunward/core/graph/flat_indices.h"

namespace sunward::prove {
namespace {

using Answer = Smt::Answer;

struct Variables {
  Axes axes;  ///< Each from 0. Those that are divided come first.
  std::vector<int64_t> least;
  Substitution as_axes;
};

Variables variables_of(const Formula& formula) {
  std::map<std::string, Range> ranges;
  std::set<std::string> divided;
  formula.for_each_margin([&](const Index& margin) {
    margin.for_each_atom([&](const Atom& atom) {
      if (atom.is_variable()) ranges[atom.text] = atom.range;
      if (!atom.is_variable())
        atom.left.for_each_atom([&](const Atom& inner) { divided.insert(inner.text); });
    });
  });
  Variables all;
  for (const bool is_divided : {true, false}) {
    for (const auto& [name, range] : ranges) {
      if (divided.contains(name) != is_divided) continue;
      all.as_axes[name] =
          range.min + all.axes.emplace_back(name, range.max - range.min + 1).index();
      all.least.push_back(range.min);
    }
  }
  return all;
}

/// It must have constant divisors, and no data.
bool can_be_bisected(const Formula& formula) {
  bool all = true;
  formula.for_each_margin([&](const Index& margin) {
    all &= !margin.reads_tables();
    margin.for_each_atom([&](const Atom& atom) {
      const bool divides = atom.kind == Atom::Kind::quotient || atom.kind == Atom::Kind::remainder;
      all &= !divides || atom.right.is_constant();
    });
  });
  return all;
}

class Bisection {
 public:
  Bisection(const Formula& formula, int64_t most_boxes)
      : variables_(variables_of(formula)), indices_(variables_.axes), boxes_left_(most_boxes) {
    root_ = compile(formula);
    slots_.resize(indices_.steps().size());
    for (size_t i = 0; i < variables_.axes.size(); ++i)
      slots_[i] = {0, variables_.axes[i].extent.value() - 1};
  }

  /// If it is possible, the slots are left at a box where it holds.
  Answer search() {
    if (--boxes_left_ < 0) return Answer::unknown;
    indices_.evaluate(slots_);
    if (const Answer whole = on_box(root_); whole != Answer::unknown) return whole;
    const auto axes = std::span(slots_).first(variables_.axes.size());
    const auto cut = std::ranges::find_if(axes, [](Range own) { return own.min < own.max; });
    if (cut == axes.end()) return Answer::unknown;
    const Range whole = *cut;
    const int64_t middle = (whole.min + whole.max) / 2;
    for (const Range half : {Range{whole.min, middle}, Range{middle + 1, whole.max}}) {
      *cut = half;
      if (const Answer answer = search(); answer != Answer::impossible) return answer;
    }
    *cut = whole;
    return Answer::impossible;
  }

  Point point() const {
    Point point;
    for (size_t i = 0; i < variables_.axes.size(); ++i)
      point[variables_.axes[i].name] = variables_.least[i] + slots_[i].min;
    return point;
  }

 private:
  struct Test {
    Formula::Kind kind = Formula::Kind::all;
    FlatIndices::Slot slot = 0;
    std::vector<Test> parts;
  };

  Test compile(const Formula& formula) {
    Test test{formula.kind};
    if (formula.kind == Formula::Kind::margin)
      test.slot = indices_.add(formula.margin.substitute(variables_.as_axes));
    for (const Formula& part : formula.parts) test.parts.push_back(compile(part));
    return test;
  }

  /// `possible` if it holds all over the box.
  Answer on_box(const Test& test) const {
    if (test.kind == Formula::Kind::margin) {
      if (slots_[test.slot].min >= 0) return Answer::possible;
      return slots_[test.slot].max < 0 ? Answer::impossible : Answer::unknown;
    }
    const bool needs_all = test.kind == Formula::Kind::all;
    const Answer decisive = needs_all ? Answer::impossible : Answer::possible;
    Answer answer = needs_all ? Answer::possible : Answer::impossible;
    for (const Test& part : test.parts) {
      const Answer own = on_box(part);
      if (own == decisive) return own;
      if (own == Answer::unknown) answer = own;
    }
    return answer;
  }

  Variables variables_;
  FlatIndices indices_;
  int64_t boxes_left_;
  Test root_;
  std::vector<Range> slots_;
};

}  // namespace

Answer bisect(const Formula& formula, int64_t most_boxes, Point& example) {
  if (!can_be_bisected(formula)) return Answer::unknown;
  Bisection bisection(formula, most_boxes);
  const Answer answer = bisection.search();
  if (answer == Answer::possible) example = bisection.point();
  return answer;
}

}  // namespace sunward::prove
