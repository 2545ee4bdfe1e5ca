#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sunward/systems/agent/language/text.h"
#include "sunward/systems/agent/language/value.h"

namespace sunward::agent {

/// A plan as it was written. Each comment gives a form's `text`, if it has one, and its children.
struct Node {
  enum class Form : uint8_t {
    literal,
    name,           ///< The name.
    operation,      ///< A function of functions.h, such as "+", "[]" or "[...]"; its operands.
    set,            ///< The members.
    comparison,     ///< An operand, and then a `link` for each further one.
    link,           ///< The comparison; its right side.
    logic,          ///< "and" or "or"; both sides.
    choice,         ///< The test, and the values if it is true and false.
    call,           ///< The name; the arguments.
    method,         ///< The name; the receiver and the arguments.
    keyword,        ///< The name; the value.
    lambda,         ///< The parameter; the result.
    comprehension,  ///< "list", "dict" or "generator"; the item, and then the clauses.
    for_clause,     ///< The target and what it goes over.
    if_clause,      ///< The test.
    block,          ///< Statements, among which an expression stands for itself.
    assignment,     ///< The value, and then the targets.
    update,         ///< The operator; the target and the value.
    branch,         ///< The test and two blocks.
    loop,           ///< The target, what it goes over, and a block.
    jump,           ///< "break" or "continue".
  };

  Form form = Form::literal;
  int line = 0;
  std::string text;
  std::vector<Node> children;
  Value value;  ///< Of a literal.
  Span span;    ///< Of a literal in the source. It is empty for a part of an f-string.
  int height = 1;

  bool is(Form own, std::string_view own_text) const { return form == own && text == own_text; }
};

/// A block. Throws PlanFault.
Node parse_plan(std::string_view source);

}  // namespace sunward::agent
