#include <algorithm>
#include <array>
#include <span>

#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/syntax.h"
#include "sunward/systems/agent/language/tokens.h"

namespace sunward::agent {
namespace {

using Form = Node::Form;
using Sort = Token::Sort;
using Marks = std::initializer_list<std::string_view>;

// Both keep the recursion of the parser, and of whatever walks its tree, within the stack.
constexpr int kDeepestNesting = 50;
constexpr int kTallestTree = 400;

constexpr std::array<std::string_view, 19> kForeignWords{
    "as",     "assert", "async",    "await", "class",  "def", "del",   "except", "finally", "from",
    "global", "import", "nonlocal", "raise", "return", "try", "while", "with",   "yield"};
constexpr std::array<std::string_view, 13> kOwnWords{"and", "break", "continue", "elif", "else",
                                                     "for", "if",    "in",       "is",   "lambda",
                                                     "not", "or",    "pass"};

void adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kTallestTree)
    throw PlanFault("this chain has over {} parts", kTallestTree).at(child.line);
  parent.children.push_back(std::move(child));
}

template <class... Children>
Node node_of(Form form, int line, std::string text, Children... children) {
  Node node{form, line, std::move(text)};
  (adopt(node, std::move(children)), ...);
  return node;
}

Node literal_node(int line, Value value, Span span = {}) {
  return {.line = line, .value = std::move(value), .span = span};
}

/// Where the expression of an f-string's field ends, at its `:` or its `}`.
size_t end_of_field(std::string_view text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (depth == 0 && (c == '}' || c == ':')) return at;
    if (c == '\'' || c == '"') at = std::min(text.find(c, at + 1), text.size());
    depth += static_cast<int>(c == '(' || c == '[' || c == '{');
    depth -= static_cast<int>(c == ')' || c == ']' || c == '}');
  }
  return text.npos;
}

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens, int nesting = 0)
      : tokens_(std::move(tokens)), nesting_(nesting) {}

  Node plan() {
    Node all = node_of(Form::block, 1, "");
    while (!is(Sort::end)) statement(all);
    return all;
  }

 private:
  /// Counts a level of nesting for as long as it lives.
  struct Level {
    explicit Level(Parser& parser) : nesting(parser.nesting_) {
      if (++nesting > kDeepestNesting)
        throw PlanFault("this is nested over {} deep", kDeepestNesting).at(parser.line());
    }
    ~Level() { --nesting; }
    int& nesting;
  };

  const Token& token(size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }
  int line() const { return token().line; }
  bool is(Sort sort) const { return token().sort == sort; }
  bool sees(std::string_view text, size_t ahead = 0) const {
    return token(ahead).sort != Sort::formatted && token(ahead).text == text;
  }
  bool sees_any(Marks texts) const {
    return std::ranges::any_of(texts, [&](auto text) { return sees(text); });
  }
  const Token& take() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }
  bool accept(std::string_view text) { return sees(text) && (take(), true); }
  void expect(std::string_view text) {
    if (!accept(text)) refuse(quote(text));
  }

  [[noreturn]] void refuse(const std::string& wanted) const {
    if (is(Sort::word) && std::ranges::count(kForeignWords, token().text) > 0)
      throw PlanFault("a plan has no {}; it has assignments, calls, if and for, and sets result",
                      quote(token().text))
          .at(line());
    const std::string found = is(Sort::word) || is(Sort::mark) ? quote(token().text)
                              : is(Sort::literal)              ? shown(token().value)
                              : is(Sort::formatted)            ? "an f-string"
                              : is(Sort::indent)               ? "an indented line"
                              : is(Sort::newline)              ? "the end of the line"
                                                               : "the end of the block";
    throw PlanFault("expected {}, but found {}", wanted, found).at(line());
  }

  std::string name() {
    if (!is(Sort::word) || std::ranges::count(kOwnWords, token().text) > 0 ||
        std::ranges::count(kForeignWords, token().text) > 0)
      refuse("a name or a value");
    return take().text;
  }

  void statement(Node& into) {
    if (sees("if")) return adopt(into, branch());
    if (sees("for")) return adopt(into, loop());
    simple_statements(into);
  }

  void simple_statements(Node& into) {
    do {
      if (!accept("pass")) adopt(into, simple_statement());
    } while (accept(";") && !is(Sort::newline));
    if (!is(Sort::newline)) refuse("the end of the line");
    take();
  }

  Node simple_statement() {
    const int first = line();
    if (sees_any({"break", "continue"})) return node_of(Form::jump, first, take().text);
    Node value = expressions();
    if (sees_any({"+=", "-=", "*=", "/=", "//=", "%=", "**="})) {
      const std::string mark = take().text;
      return node_of(Form::update, first, mark.substr(0, mark.size() - 1), std::move(value),
                     expressions());
    }
    if (accept(":")) {  // An annotation, which says nothing that we do not infer.
      expression();
      if (!sees("=")) refuse("'='");
    }
    std::vector<Node> targets;
    while (accept("=")) targets.push_back(std::exchange(value, expressions()));
    if (targets.empty()) return value;
    Node assignment = node_of(Form::assignment, first, "", std::move(value));
    for (Node& target : targets) adopt(assignment, std::move(target));
    return assignment;
  }

  Node block() {
    const Level level(*this);
    expect(":");
    Node all = node_of(Form::block, line(), "");
    if (!is(Sort::newline)) {
      simple_statements(all);
      return all;
    }
    take();
    if (!is(Sort::indent)) refuse("an indented line");
    for (take(); !is(Sort::dedent);) statement(all);
    take();
    return all;
  }

  Node branch() {
    std::vector<Node> arms;
    do {
      const int own = take().line;
      Node test = expression();
      arms.push_back(node_of(Form::branch, own, "", std::move(test), block()));
    } while (sees("elif"));
    Node rest = accept("else") ? block() : node_of(Form::block, line(), "");
    for (; !arms.empty(); arms.pop_back()) {
      adopt(arms.back(), std::move(rest));
      const int own = arms.back().line;
      rest = node_of(Form::block, own, "", std::move(arms.back()));
    }
    return std::move(rest.children[0]);
  }

  Node loop() {
    const int own = take().line;
    Node target = loop_target();
    Node source = expressions();
    Node whole = node_of(Form::loop, own, "", std::move(target), std::move(source), block());
    if (sees("else")) throw PlanFault("a plan's for has no else").at(line());
    return whole;
  }

  Node loop_target() {
    Node target = separated(&Parser::postfix);
    expect("in");
    return target;
  }

  /// One item, or a tuple of several. Tuples are lists here.
  Node separated(Node (Parser::*item)()) {
    const int first = line();
    Node one = (this->*item)();
    if (!sees(",")) return one;
    Node all = node_of(Form::operation, first, "[...]", std::move(one));
    while (accept(",") && !is(Sort::newline) && !sees_any({"=", "in", ":"}))
      adopt(all, (this->*item)());
    return all;
  }

  Node expressions() { return separated(&Parser::expression); }

  Node expression() {
    const Level level(*this);
    const int first = line();
    if (accept("lambda")) {
      const std::string parameter = name();
      expect(":");
      return node_of(Form::lambda, first, parameter, expression());
    }
    Node value = disjunction();
    if (!accept("if")) return value;
    Node test = disjunction();
    expect("else");
    return node_of(Form::choice, first, "", std::move(test), std::move(value), expression());
  }

  Node chain(Form form, Marks marks, Node (Parser::*operand)()) {
    Node left = (this->*operand)();
    while (sees_any(marks)) {
      const Token& mark = take();
      Node right = (this->*operand)();
      left = node_of(form, mark.line, mark.text, std::move(left), std::move(right));
    }
    return left;
  }

  Node disjunction() { return chain(Form::logic, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(Form::logic, {"and"}, &Parser::negation); }
  Node sum() { return chain(Form::operation, {"+", "-"}, &Parser::product); }
  Node product() { return chain(Form::operation, {"*", "/", "//", "%"}, &Parser::signed_value); }

  Node negation() {
    if (!sees("not")) return comparison();
    const Level level(*this);
    const int own = take().line;
    return node_of(Form::operation, own, "not", negation());
  }

  Node comparison() {
    const int first = line();
    Node all = node_of(Form::comparison, first, "", sum());
    while (sees_any({"==", "!=", "<", "<=", ">", ">=", "in", "is"}) ||
           (sees("not") && sees("in", 1))) {
      const int own = line();
      std::string mark = take().text;
      if (mark == "not" || (mark == "is" && sees("not"))) mark += " " + take().text;
      adopt(all, node_of(Form::link, own, mark, sum()));
    }
    return all.children.size() == 1 ? std::move(all.children[0]) : std::move(all);
  }

  Node signed_value() {
    const int first = line();
    if (sees_any({"-", "+"})) {
      const Level level(*this);
      const std::string function = take().text == "-" ? "-x" : "+x";
      return node_of(Form::operation, first, function, signed_value());
    }
    Node base = postfix();
    if (!accept("**")) return base;
    const Level level(*this);
    return node_of(Form::operation, first, "**", std::move(base), signed_value());
  }

  Node postfix() {
    Node value = atom();
    while (sees_any({"(", "[", "."})) {
      const Token& mark = take();
      if (mark.text == "[") {
        value = subscript(std::move(value), mark.line);
      } else if (mark.text == ".") {
        const std::string member = name();
        if (!accept("("))
          throw PlanFault("a value has no attributes; read a field as [\"{}\"]", member)
              .at(mark.line);
        value = with_arguments(node_of(Form::method, mark.line, member, std::move(value)));
      } else {
        if (value.form != Form::name)
          throw PlanFault("only a tool or a function can be called").at(mark.line);
        value = with_arguments(node_of(Form::call, value.line, value.text));
      }
    }
    return value;
  }

  Node subscript(Node container, int own) {
    const auto part = [&] { return sees_any({":", "]"}) ? literal_node(own, {}) : expression(); };
    Node whole = node_of(Form::operation, own, "[]", std::move(container));
    adopt(whole, sees(":") ? part() : expression());
    if (accept(":")) {
      whole.text = "[:]";
      adopt(whole, part());
      adopt(whole, accept(":") ? part() : literal_node(own, {}));
    }
    expect("]");
    return whole;
  }

  Node with_arguments(Node call) {
    while (!sees(")")) {
      if (sees_any({"*", "**"}))
        throw PlanFault("arguments cannot be unpacked; name each of them").at(line());
      if (is(Sort::word) && sees("=", 1)) {
        const Token& keyword = take();  // Any word, since a tool may call a parameter `from`.
        take();
        const bool is_method =
            keyword.text == "key" && sees(".", 1) && (sees(")", 3) || sees(",", 3));
        adopt(call, node_of(Form::keyword, keyword.line, keyword.text,
                            is_method ? method_as_lambda() : expression()));
      } else {
        Node argument = expression();
        adopt(call, sees("for") ? comprehension("generator", std::move(argument)) : argument);
      }
      if (!accept(",")) break;
    }
    expect(")");
    return call;
  }

  /// `counts.get` or `str.lower`.
  Node method_as_lambda() {
    const int own = line();
    const std::string owner = name();
    take();
    const Node item = node_of(Form::name, own, "(item)");
    Node call = node_of(Form::method, own, name());
    if (owner != "str") adopt(call, node_of(Form::name, own, owner));
    adopt(call, item);
    return node_of(Form::lambda, own, item.text, std::move(call));
  }

  Node comprehension(const std::string& makes, Node item) {
    const int first = item.line;
    Node whole = node_of(Form::comprehension, first, makes, std::move(item));
    while (sees_any({"for", "if"})) {
      const Token& word = take();
      if (whole.children.size() > kDeepestNesting) refuse("fewer clauses");
      Node clause = node_of(word.text == "if" ? Form::if_clause : Form::for_clause, word.line, "");
      if (word.text == "for") adopt(clause, loop_target());
      adopt(clause, disjunction());
      adopt(whole, std::move(clause));
    }
    return whole;
  }

  Node atom() {
    const int first = line();
    if (is(Sort::literal) && !token().value.is(Kind::text)) {
      const Token& number = take();
      return literal_node(first, number.value, number.span);
    }
    if (is(Sort::literal) || is(Sort::formatted)) return strings();
    if (accept("None")) return literal_node(first, {});
    if (sees_any({"True", "False"})) return literal_node(first, take().text == "True");
    if (sees_any({"(", "["})) return sequence(take().text == "(" ? ")" : "]");
    if (accept("{")) return braces();
    return node_of(Form::name, first, name());
  }

  Node sequence(std::string_view closing) {
    Node all = node_of(Form::operation, line(), "[...]");
    bool has_comma = false;
    while (!sees(closing)) {
      Node item = expression();
      if (all.children.empty() && sees("for")) {
        all = comprehension(closing == "]" ? "list" : "generator", std::move(item));
        break;
      }
      adopt(all, std::move(item));
      if (!accept(",")) break;
      has_comma = true;
    }
    expect(closing);
    const bool is_grouping =
        closing == ")" && all.form == Form::operation && all.children.size() == 1 && !has_comma;
    return is_grouping ? std::move(all.children[0]) : std::move(all);
  }

  Node braces() {
    Node all = node_of(Form::operation, line(), "{...}");
    while (!sees("}")) {
      Node key = expression();
      if (all.children.empty() && !sees(":")) all.form = Form::set;
      adopt(all, std::move(key));
      if (all.form != Form::set) {
        expect(":");
        adopt(all, expression());
      }
      if (all.form != Form::set && all.children.size() == 2 && sees("for")) {
        all.text = "[...]";
        all = comprehension("dict", std::move(all));
        break;
      }
      if (!accept(",")) break;
    }
    expect("}");
    return all;
  }

  /// Neighbouring strings are one.
  Node strings() {
    Node all = node_of(Form::operation, line(), "f'...'");
    bool is_plain = true;
    while ((is(Sort::literal) && token().value.is(Kind::text)) || is(Sort::formatted)) {
      const Token& part = take();
      if (part.sort == Sort::literal) {
        adopt(all, literal_node(part.line, part.value, part.span));
        continue;
      }
      is_plain = false;
      try {
        add_fields(all, part.text, part.line);
      } catch (PlanFault& fault) {
        fault.line = part.line;
        throw;
      }
    }
    return is_plain && all.children.size() == 1 ? std::move(all.children[0]) : std::move(all);
  }

  void add_fields(Node& all, std::string_view rest, int own) {
    while (!rest.empty()) {
      const size_t brace = std::min(rest.find_first_of("{}"), rest.size());
      const bool is_doubled = brace + 1 < rest.size() && rest[brace + 1] == rest[brace];
      adopt(all, literal_node(own, unescaped(rest.substr(0, brace + (is_doubled ? 1 : 0)))));
      rest.remove_prefix(brace + (is_doubled ? 2 : 0));
      if (is_doubled || rest.empty()) continue;
      const size_t end = rest[0] == '{' ? end_of_field(rest.substr(1)) : rest.npos;
      const size_t close = end == rest.npos ? end : rest.find('}', end + 1);
      if (close == rest.npos) throw PlanFault("an f-string has a brace without its partner");
      const std::string specification(rest.substr(end + 2, close - std::min(close, end + 2)));
      adopt(all, node_of(Form::operation, own, "format", field(rest.substr(1, end), own),
                         literal_node(own, specification)));
      rest.remove_prefix(close + 1);
    }
  }

  Node field(std::string_view source, int own) const {
    std::vector<Token> tokens = tokens_of(source);
    for (Token& one : tokens) {
      one.line = own;
      one.span = {};
    }
    Parser inner(std::move(tokens), nesting_);
    Node value = inner.expression();
    if (!inner.is(Sort::newline)) inner.refuse("the end of the f-string's field");
    return value;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_;
};

}  // namespace

Node parse_plan(std::string_view source) { return Parser(tokens_of(source)).plan(); }

}  // namespace sunward::agent
