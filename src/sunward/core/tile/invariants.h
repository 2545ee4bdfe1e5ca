#pragma once

#include <string>
#include <vector>

#include "sunward/core/graph/expr.h"

// What a kernel says about its own data flow. Only the checker reads it. docs/compiler/check.md
// gives the rules by which labels travel.

namespace sunward::tile {

/// Some elements of a parameter: `a[i, k] where k < 64`. There is one axis for each dimension.
struct Region {
  SourceId buffer = 0;
  Axes axes;
  Predicate domain;
};

struct Label {
  std::string name;  ///< With its tag's: "a.row".
  Index value;
};

/// `tag a[i, k]: row = i, depth = k` labels the elements of an input. After `as q`, the labels are
/// q.row and q.depth.
struct Tag {
  std::string name;
  Region region;
  std::vector<Label> labels;
};

struct Assertion {
  enum class Kind : uint8_t {
    /// `a.depth == b.depth`, between the two factors of a product.
    meets,
    /// `a.depth in 0..64`: no value of the label is outside.
    within,
    /// `a.depth == 0..64`, or `a.row == i`: nor is the first or the last one missing.
    spans,
  };

  Kind kind = Kind::meets;
  std::string label;
  std::string other;  ///< The label that it meets.
  Index begin;
  Index end;
  int line = 0;

  Assertion substitute(const Substitution& values) const;
  std::string text() const;
};

/// `assert c[i, j]: a.row == i`, about what an output holds in the end.
struct Result {
  Region region;
  std::vector<Assertion> assertions;
};

struct Invariants {
  std::vector<Tag> tags;
  std::vector<Assertion> meetings;  ///< For every product.
  std::vector<Result> results;

  Invariants substitute(const Substitution& sizes) const;
};

}  // namespace sunward::tile
