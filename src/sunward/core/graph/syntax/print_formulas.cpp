#include <fmt/format.h>

#include <algorithm>

#include "sunward/core/graph/syntax/formulas.h"
#include "sunward/core/graph/syntax/phrase.h"

namespace sunward::syntax {
namespace {

using Kind = ExprNode::Kind;

struct Spelling {
  std::string_view sign;  ///< Empty for an operation that is written as a call.
  Binding binding = Binding::atom;
};

Spelling spelling_of(const ExprNode& node) {
  if (node.kind != Kind::apply) return {};
  const bool logical = node.type == DType::boolean;
  switch (node.op) {
    case Op::neg: return {"-", Binding::sign};
    case Op::add: return {"+", Binding::sum};
    case Op::sub: return {"-", Binding::sum};
    case Op::mul: return {"*", Binding::product};
    case Op::div: return {"/", Binding::product};
    case Op::equal: return {"==", Binding::comparison};
    case Op::less: return {"<", Binding::comparison};
    case Op::less_equal: return {"<=", Binding::comparison};
    case Op::bit_not: return logical ? Spelling{"not ", Binding::negation} : Spelling{};
    case Op::bit_and: return logical ? Spelling{"and", Binding::both} : Spelling{};
    case Op::bit_or: return logical ? Spelling{"or", Binding::either} : Spelling{};
    default: return {};
  }
}

/// `has_typed_neighbour` says that the parser will take the type from another operand.
std::string constant_text(const ExprNode& node, bool has_typed_neighbour) {
  const std::string text = literal_text(node.value, node.type);
  const bool is_default =
      node.type == DType::f32 || node.type == DType::i64 || node.type == DType::boolean;
  return is_default || has_typed_neighbour ? text : fmt::format("{}({})", name_of(node.type), text);
}

class ExprPrinter {
 public:
  explicit ExprPrinter(const SourceNames& names) : names_(&names) {}

  std::string text(const ExprNode& node) const {
    switch (node.kind) {
      case Kind::constant: return constant_text(node, false);
      case Kind::index: return "index(" + node.indices[0].text() + ")";
      case Kind::test: return "holds(" + node.guard.text() + ")";
      case Kind::load: return load_text(node);
      case Kind::cast: return call_text(name_of(node.type), node);
      case Kind::select: return call_text("select", node);
      case Kind::apply: break;
    }
    const auto [sign, binding] = spelling_of(node);
    if (sign.empty()) return call_text(info(node.op).name, node);
    if (node.operands.size() == 1) return std::string(sign) + bracketed(node, 0, binding);
    return fmt::format("{} {} {}", bracketed(node, 0, binding), sign, bracketed(node, 1, binding));
  }

 private:
  std::string operand_text(const ExprNode& node, size_t i) const {
    const ExprNode& operand = *node.operands[i];
    if (operand.kind != Kind::constant) return text(operand);
    const size_t first = node.kind == Kind::select ? 1 : 0;
    const size_t other = i == first ? node.operands.size() - 1 : first;
    return constant_text(operand, node.operands[other]->kind != Kind::constant);
  }

  std::string bracketed(const ExprNode& node, size_t i, Binding outer) const {
    const Binding inner = spelling_of(*node.operands[i]).binding;
    const bool associates = i == 0 && outer != Binding::comparison;
    const bool bare = inner > outer || (inner == outer && associates);
    return bare ? operand_text(node, i) : "(" + operand_text(node, i) + ")";
  }

  std::string call_text(std::string_view name, const ExprNode& node) const {
    std::vector<std::string> operands(node.operands.size());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = operand_text(node, i);
    return fmt::format("{}({})", name, fmt::join(operands, ", "));
  }

  std::string load_text(const ExprNode& node) const {
    std::vector<std::string> indices(node.indices.size());
    std::ranges::transform(node.indices, indices.begin(), &Index::text);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      indices.at(node.indirect_dims[i]) = "@" + text(*node.operands[i]);
    }
    const std::string guard =
        node.guard.always() ? "" : (indices.empty() ? "if " : " if ") + node.guard.text();
    return fmt::format("{}[{}{}]", (*names_)(node.source), fmt::join(indices, ", "), guard);
  }

  const SourceNames* names_;
};

}  // namespace

std::string expr_text(const Expr& expr, const SourceNames& names) {
  return ExprPrinter(names).text(*expr);
}

std::string axis_text(const Axis& axis) { return axis.name + " < " + axis.extent.text(); }

std::string axes_text(const Axes& axes) {
  std::vector<std::string> texts(axes.size());
  std::ranges::transform(axes, texts.begin(), axis_text);
  return fmt::to_string(fmt::join(texts, ", "));
}

std::string indices_text(const Indices& indices) {
  std::vector<std::string> texts(indices.size());
  std::ranges::transform(indices, texts.begin(), &Index::text);
  return fmt::to_string(fmt::join(texts, ", "));
}

}  // namespace sunward::syntax
