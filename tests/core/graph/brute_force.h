#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "sunward/core/base/integers.h"
#include "sunward/core/graph/index.h"

// Indices evaluated straight from their definition, one point at a time.

namespace sunward::brute_force {

using Point = std::map<std::string, int64_t>;

inline int64_t value_at(const Index& index, const Point& point) {
  int64_t sum = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    int64_t product = term.coefficient;
    for (const auto& atom : term.factors) {
      const int64_t a = atom->is_variable() ? point.at(atom->text) : value_at(atom->left, point);
      const int64_t b = atom->is_variable() ? 1 : value_at(atom->right, point);
      switch (atom->kind) {
        case Atom::Kind::minimum: product *= std::min(a, b); break;
        case Atom::Kind::remainder: product *= floor_mod(a, b); break;
        default: product *= floor_div(a, b); break;
      }
    }
    sum += product;
  }
  return sum;
}

inline bool holds_at(const Predicate& predicate, const Point& point) {
  return std::ranges::all_of(predicate.non_negatives(),
                             [&](const Index& index) { return value_at(index, point) >= 0; });
}

/// In row-major order, with the variables of `point` kept as they are.
inline void for_each_point(const Axes& axes, const std::function<void(const Point&)>& visit,
                           Point point = {}, size_t first = 0) {
  if (first == axes.size()) {
    visit(point);
    return;
  }
  for (int64_t i = 0; i < axes[first].extent.value(); ++i) {
    point[axes[first].name] = i;
    for_each_point(axes, visit, point, first + 1);
  }
}

}  // namespace sunward::brute_force
