#pragma once

#include <string>
#include <vector>

#include "sunward/core/graph/index.h"

namespace sunward::prove {

/// Indices that are all zero or more. Unlike a Predicate, it keeps what the extents of axes imply,
/// so it stays right when an axis is replaced by a formula that may leave that extent.
class Facts {
 public:
  Facts() = default;
  explicit Facts(const Predicate& predicate) { add(predicate); }

  /// Minima and divisions are taken apart where that is exact.
  void add(const Index& margin);
  void add(const Facts& more);
  void add(const Predicate& predicate);
  void add_equality(const Index& a, const Index& b);
  /// 0 <= index < extent
  void add_inside(const Index& index, const Size& extent);

  const Indices& margins() const { return margins_; }
  bool is_plainly_false() const { return margins_.size() == 1 && margins_[0] == -1; }
  bool uses(const std::string& variable) const;
  Facts substitute(const Substitution& values) const;

  friend Facts operator+(Facts a, const Facts& b) {
    a.add(b);
    return a;
  }
  bool operator==(const Facts&) const = default;

 private:
  void insert(const Index& margin);

  Indices margins_;
};

/// A claim about indices. Building one folds what is plainly true or false.
struct Formula {
  enum class Kind : uint8_t { margin, all, any };

  Kind kind = Kind::all;
  Index margin;  ///< It is zero or more.
  std::vector<Formula> parts;

  static Formula never() { return {Kind::any}; }
  static Formula of(const Index& margin);
  static Formula of(const Facts& facts);
  static Formula any_of(const std::vector<Facts>& cases);
  static Formula differ(const Index& a, const Index& b) { return of(a - b - 1) | of(b - a - 1); }

  bool is_true() const { return kind == Kind::all && parts.empty(); }
  bool is_false() const { return kind == Kind::any && parts.empty(); }

  void for_each_margin(const std::function<void(const Index&)>& visit) const;
  Formula substitute(const Substitution& values) const;

  friend Formula operator&(Formula a, Formula b);
  friend Formula operator|(Formula a, Formula b);
  friend Formula operator!(const Formula& formula);
};

}  // namespace sunward::prove
