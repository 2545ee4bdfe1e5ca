#include "sunward/systems/agent/language/tokens.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "sunward/core/base/file_ending.h"
#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {
namespace {

constexpr size_t kLongestPlan = size_t{1} << 20;

bool is_decimal(char c) { return c >= '0' && c <= '9'; }

bool is_in_word(char c) {
  return is_decimal(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') ||
         static_cast<unsigned char>(c) >= 0x80;
}

template <class Number, class... Base>
std::optional<Number> number_in(std::string_view digits, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, base...);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {
    if (source.starts_with("\xef\xbb\xbf")) at_ = 3;
  }

  std::vector<Token> run() {
    try {
      while (at_ < source_.size()) read_line();
    } catch (PlanFault& fault) {
      if (fault.line == 0) fault.line = line_;
      throw;
    }
    if (!tokens_.empty()) line_ = tokens_.back().line;
    for (; indents_.size() > 1; indents_.pop_back()) add(Token::Sort::dedent);
    add(Token::Sort::end);
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const {
    return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\n';
  }
  bool is_at_line_end() const { return peek() == '\n' || peek() == '\r'; }

  void pass_line_end() {
    at_ += peek() == '\r' && peek(1) == '\n' ? 2 : 1;
    ++line_;
  }

  void add(Token::Sort sort, std::string text = "", Value value = {}) {
    tokens_.push_back({sort, std::move(text), std::move(value), line_, {begin_, at_}});
  }

  void skip_blanks() {
    while (peek() == ' ' || peek() == '\t' || peek() == '\f') ++at_;
    if (peek() != '#') return;
    while (!is_at_line_end()) ++at_;
  }

  void read_line() {
    const size_t start = at_;
    skip_blanks();
    if (is_at_line_end()) return pass_line_end();
    indent_to(source_.substr(start, at_ - start));
    while (!is_at_line_end() || !brackets_.empty()) {
      if (at_ >= source_.size()) throw PlanFault("a bracket is never closed").at(brackets_.back());
      if (is_at_line_end()) {
        pass_line_end();
      } else {
        read_token();
      }
      skip_blanks();
    }
    add(Token::Sort::newline);
    pass_line_end();
  }

  /// Margins are compared as text, so that a tab's width never decides which block a line is in.
  void indent_to(std::string_view margin) {
    if (indents_.empty()) indents_.push_back(margin);
    if (margin.size() > indents_.back().size() && margin.starts_with(indents_.back())) {
      indents_.push_back(margin);
      return add(Token::Sort::indent);
    }
    for (; indents_.size() > 1 && margin != indents_.back(); indents_.pop_back())
      add(Token::Sort::dedent);
    if (margin != indents_.back()) throw PlanFault("this indentation matches no line above it");
  }

  void read_token() {
    begin_ = at_;
    if (peek() == '\\') {
      ++at_;
      if (!is_at_line_end()) throw PlanFault("a backslash must end its line");
      return pass_line_end();
    }
    if (is_decimal(peek()) || (peek() == '.' && is_decimal(peek(1)))) return read_number();
    while (is_in_word(peek())) ++at_;
    const std::string word(source_.substr(begin_, at_ - begin_));
    if ((peek() == '"' || peek() == '\'') && word.size() <= 1) return read_string(lower_case(word));
    if (word.empty()) return read_mark();
    if (length_of(word) != word.size() && first_match(R"(^[\p{L}\p{M}\p{N}_]+$)", word).empty())
      throw PlanFault("{} is no name; it may hold curly quotes or a special space", quote(word));
    add(Token::Sort::word, word);
  }

  void read_number() {
    const auto is_exponent_sign = [&] {
      return (peek() == '-' || peek() == '+') && (source_[at_ - 1] | 0x20) == 'e';
    };
    while (is_in_word(peek()) || peek() == '.' || is_exponent_sign()) ++at_;
    std::string digits(source_.substr(begin_, at_ - begin_));
    std::erase(digits, '_');
    if (std::ranges::all_of(digits, is_decimal)) {
      const auto whole = number_in<int64_t>(digits);
      if (!whole) throw PlanFault("{} does not fit in 64 bits", quote(digits));
      if (digits[0] == '0' && *whole != 0)
        throw PlanFault("{} starts with a zero; put a code in quotes", quote(digits));
      return add(Token::Sort::literal, "", *whole);
    }
    const auto real = number_in<double>(digits);
    if (!real) throw PlanFault("{} is no decimal number", quote(digits));
    add(Token::Sort::literal, "", *real);
  }

  void read_string(const std::string& prefix) {
    if (!prefix.empty() && prefix != "f" && prefix != "r")
      throw PlanFault("a string may have only f or r before its quote");
    const int first_line = line_;
    const std::string mark(peek(1) == peek() && peek(2) == peek() ? 3 : 1, peek());
    at_ += mark.size();
    std::string inside;
    bool is_escaped = false;
    while (at_ >= source_.size() || is_escaped || source_.substr(at_, mark.size()) != mark) {
      if (at_ >= source_.size() || (is_at_line_end() && mark.size() == 1 && !is_escaped))
        throw PlanFault("a string is never closed").at(first_line);
      is_escaped = peek() == '\\' && !is_escaped;
      inside += is_at_line_end() ? '\n' : peek();
      is_at_line_end() ? pass_line_end() : void(++at_);
    }
    at_ += mark.size();
    if (prefix == "f") return add(Token::Sort::formatted, inside);
    add(Token::Sort::literal, "", prefix == "r" ? inside : unescaped(inside));
  }

  void read_mark() {
    constexpr std::array<std::string_view, 13> kLong{
        "//=", "**=", "**", "//", "==", "!=", "<=", ">=", "+=", "-=", "*=", "/=", "%="};
    const std::string_view rest = source_.substr(at_);
    const auto* const known =
        std::ranges::find_if(kLong, [&](auto own) { return rest.starts_with(own); });
    const std::string mark(known == kLong.end() ? rest.substr(0, 1) : *known);
    at_ += mark.size();
    if (mark == "(" || mark == "[" || mark == "{") brackets_.push_back(line_);
    if ((mark == ")" || mark == "]" || mark == "}") && !brackets_.empty()) brackets_.pop_back();
    add(Token::Sort::mark, mark);
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t begin_ = 0;  ///< Of the token in hand.
  int line_ = 1;
  std::vector<std::string_view> indents_;
  std::vector<int> brackets_;  ///< The line of each that is open.
  std::vector<Token> tokens_;
};

/// Takes a numbered character's digits off `rest`, which starts after the backslash.
std::string numbered_character(std::string_view& rest) {
  const bool is_octal = is_decimal(rest[0]);
  const size_t count = is_octal         ? std::min(rest.find_first_not_of("01234567"), size_t{3})
                       : rest[0] == 'x' ? 2
                       : rest[0] == 'u' ? 4
                                        : 8;
  const std::string_view digits = rest.substr(is_octal ? 0 : 1, count);
  const auto point = number_in<uint32_t>(digits, is_octal ? 8 : 16);
  if (!point || (!is_octal && digits.size() < count) || *point > 0x10ffff ||
      (*point >= 0xd800 && *point < 0xe000))
    throw PlanFault("the escape {} names no character", quote(rest.substr(0, count + 1)));
  rest.remove_prefix(digits.size() + (is_octal ? 0 : 1));
  return encoded(std::u32string(1, *point));
}

}  // namespace

std::string unescaped(std::string_view inside) {
  constexpr std::string_view kEscapes = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  std::string text;
  while (!inside.empty()) {
    const char c = inside[0];
    inside.remove_prefix(1);
    if (c != '\\' || inside.empty()) {
      text += c;
    } else if (std::string_view("xuUN01234567").find(inside[0]) != inside.npos) {
      text += numbered_character(inside);
    } else if (const size_t at = kEscapes.find(inside[0]); at != kEscapes.npos) {
      text += kMeanings[at];
      inside.remove_prefix(1);
    } else if (inside[0] == '\n') {
      inside.remove_prefix(1);
    } else {
      text += c;
    }
  }
  return text;
}

std::vector<Token> tokens_of(std::string_view source) {
  if (source.size() > kLongestPlan) throw PlanFault("a plan may have 1 MiB at most").at(1);
  if (const auto at = invalid_utf8_at(source)) {
    const auto line = 1 + std::ranges::count(source.substr(0, *at), '\n');
    throw PlanFault("the plan is not in UTF-8").at(static_cast<int>(line));
  }
  return Lexer(source).run();
}

}  // namespace sunward::agent
