#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sunward/array.h"

namespace sunward {

class Index;
struct Atom;
using Substitution = std::map<std::string, Index>;

/// Integers in memory that indices read, such as lengths or page numbers.
struct IndexTable {
  std::string name;  ///< An identifier: a kernel's buffer, or a graph's tensor as tables.h has it.
  /// Set where a caller knows them. A single value stands for all elements.
  std::shared_ptr<const Dims> values;
};

/// A 64-bit integer formula: a constant plus terms, each a coefficient times a product of atoms.
///
/// It is kept in one canonical form, so `==` compares formulas. Variables carry their ranges, so
/// `(4 * i + j) / 4` is `i` as soon as it is built, given that j < 4. Overflow is an InputError.
class Index {
 public:
  struct Term {
    int64_t coefficient = 0;
    std::vector<std::shared_ptr<const Atom>> factors;
  };

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  // Variables are told apart by name alone. Names are identifiers, never a user's text.

  /// A size that is fixed only when the model runs.
  static Index symbol(const std::string& name, Range range);
  /// A loop variable, from 0 to below `extent`.
  static Index axis(const std::string& name, const Index& extent);

  /// An integer from data: the element at `offset` of a table that has `size`. Both the offset and
  /// the value are clamped, so that a lookup is safe wherever it is evaluated. Others check that
  /// nothing is: validation the offset, and a step of the model the value.
  static Index lookup(IndexTable table, const Index& offset, const Index& size, Range range);

  /// One term, as a formula.
  static Index of(Term term);

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b);
  friend Index operator-(const Index& a);
  friend Index operator*(const Index& a, const Index& b);
  /// Floor division and its remainder. The divisor is positive and uses no axis.
  friend Index operator/(const Index& a, const Index& divisor);
  friend Index operator%(const Index& a, const Index& divisor);
  /// Exclusive or, for the swizzles of kernels. A graph has none.
  friend Index operator^(const Index& a, const Index& b);
  friend Index min(const Index& a, const Index& b);
  friend Index max(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b);

  int64_t constant_term() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }
  /// The constant. Throws InputError, naming the symbol to fix, if it is none.
  int64_t value() const;

  /// Contains every value that the formula takes, and perhaps more.
  Range range() const;
  /// Formulas of the size symbols alone that it never goes below, or above.
  Index lowest() const;
  Index highest() const;
  bool reads_tables() const;
  /// Whether it, or the extent of an axis in it, has a size symbol or a lookup.
  bool depends_on_sizes() const;
  /// True only if that is proved for all values of the variables.
  bool never_negative() const;
  bool uses(const std::string& variable) const;
  /// The c for which this is `c * variable` plus something free of it, if there is one.
  std::optional<int64_t> stride_of(const std::string& variable) const;
  /// The same where the step may be a formula of size symbols.
  std::optional<Index> step_of(const std::string& variable) const;
  /// No axis is inside a division, remainder or minimum.
  bool is_polynomial() const;
  /// Every atom at any depth, inner ones first. It does not enter an axis's extent.
  void for_each_atom(const std::function<void(const Atom&)>& visit) const;

  /// Replaces variables all at once, also inside the extents of axes, and simplifies.
  Index substitute(const Substitution& values) const;
  /// Replaces each outermost lookup for which `change` has a value.
  Index replace_lookups(const std::function<std::optional<Index>(const Atom&)>& change) const;
  /// Joins what a reshape took apart: `x / 4 * 4 + x % 4` becomes `x`.
  Index recombined() const;

  /// Such as "4 * i + (j + 1) / 2 - 3", with C's precedence.
  std::string text() const;

 private:
  friend struct IndexAlgebra;

  int64_t constant_;
  std::vector<Term> terms_;
};

struct Atom {
  enum class Kind : uint8_t { symbol, axis, quotient, remainder, minimum, exclusive_or, lookup };
  Kind kind = Kind::symbol;
  std::string text;  ///< A variable's name, or the formula. It identifies and orders atoms.
  Index left;        ///< An axis's extent, a lookup's offset, or the first operand.
  Index right;       ///< The size of a lookup's table, or the second operand.
  Range range;
  IndexTable table;
  bool reads_tables = false;

  bool is_variable() const { return kind <= Kind::axis; }
  /// The same operation on other operands.
  Index on(const Index& new_left, const Index& new_right) const;
};

/// What a lookup gives, for a table with these values.
int64_t looked_up(const Dims& values, int64_t offset, Range range);
/// An entry that makes the lookups of the table `name` read another.
Substitution::value_type replacing_table(const std::string& name, IndexTable other);
/// The same with a table that holds only `value`, or the nearest in each lookup's range.
Substitution::value_type filling_table(const std::string& name, int64_t value);

Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);
bool same_factors(const Index::Term& a, const Index::Term& b);

/// An index that uses no axis.
using Size = Index;
using Shape = std::vector<Size>;
using Indices = std::vector<Index>;

struct Axis {
  std::string name;
  Size extent;

  Index index() const { return Index::axis(name, extent); }
  bool operator==(const Axis&) const = default;
};
using Axes = std::vector<Axis>;

/// Axes named prefix0, prefix1 and so on.
Axes make_axes(const std::string& prefix, const Shape& shape);
Indices indices_of(const Axes& axes);
Shape extents_of(const Axes& axes);
/// Maps each axis to the index in the same place.
Substitution assign(const Axes& axes, const Indices& values);
Indices substitute(const Indices& indices, const Substitution& values);

Shape to_shape(const std::vector<int64_t>& dims);
/// The constants, through Index::value.
std::vector<int64_t> to_dims(const Shape& shape);
Size product(const Shape& shape);
/// At least the most that it can be: what choices go by when a size has a range.
inline int64_t largest(const Size& size) { return size.range().max; }
inline Size ceil_quotient(const Size& a, const Size& divisor) {
  return (a + divisor - 1) / divisor;
}
/// The row-major offset of an element, and its inverse.
Index flatten(const Indices& indices, const Shape& shape);
Indices unflatten(const Index& offset, const Shape& shape);

/// Holds where every one of some indices is zero or more. What ranges decide is dropped.
class Predicate {
 public:
  Predicate() = default;  ///< Always true.
  static Predicate at_least(const Index& a, const Index& b);
  static Predicate below(const Index& a, const Index& b) { return at_least(b - 1, a); }
  /// 0 <= index < extent
  static Predicate inside(const Index& index, const Size& extent);

  friend Predicate operator&(const Predicate& a, const Predicate& b);
  bool operator==(const Predicate&) const = default;

  const Indices& non_negatives() const { return non_negatives_; }
  bool always() const { return non_negatives_.empty(); }
  bool never() const;
  bool uses(const std::string& variable) const;
  bool reads_tables() const;
  Predicate substitute(const Substitution& values) const;
  /// Such as "i - 1 >= 0 and -i + 7 >= 0", or "true".
  std::string text() const;

 private:
  Indices non_negatives_;
};

/// Disjoint predicates that together hold wherever this one does not.
std::vector<Predicate> complement(const Predicate& predicate);

}  // namespace sunward
