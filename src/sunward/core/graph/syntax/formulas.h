#pragma once

#include <functional>
#include <optional>
#include <string>

#include "sunward/core/graph/expr.h"
#include "sunward/core/graph/syntax/phrase.h"

// Indices, conditions and values as text, for both `.graph` and `.tile` files. docs/core/graph.md
// gives the grammar. Index::text and Predicate::text print the first two.

namespace sunward::syntax {

struct Source {
  SourceId id = 0;
  DType type = DType::f32;
  Shape shape;
  std::optional<IndexTable> table;  ///< Set if an index may read it.
  std::optional<Range> range;       ///< Of its values, if it declares one.
};

/// What the names in a formula stand for, or nothing for one that is not in scope.
struct Names {
  std::function<std::optional<Index>(const std::string&)> variable;
  std::function<std::optional<Source>(const std::string&)> source;
  /// Replaces the names that the file defines. Only kernels have those, and only they swizzle.
  std::function<Phrase(const Phrase&)> expand;
};

Index parse_index(TokenReader& tokens, const Names& names);
Predicate parse_predicate(TokenReader& tokens, const Names& names);
/// A number with no typed operand beside it takes the type `expected`, if that is given.
Expr parse_expr(TokenReader& tokens, const Names& names, std::optional<DType> expected = {});
/// One `source[indices]`, whatever follows it.
Expr parse_element(TokenReader& tokens, const Names& names);
/// `name < extent`, where the name is not in scope yet.
Axis parse_axis(TokenReader& tokens, const Names& names);

/// `low..high`, both included.
Range parse_range(TokenReader& tokens, const Names& names);

using SourceNames = std::function<std::string(SourceId)>;

std::string expr_text(const Expr& expr, const SourceNames& names);
std::string axis_text(const Axis& axis);
/// These two separate their items by commas.
std::string axes_text(const Axes& axes);
std::string indices_text(const Indices& indices);

}  // namespace sunward::syntax
