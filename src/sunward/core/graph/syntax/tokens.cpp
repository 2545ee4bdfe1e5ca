#include "sunward/core/graph/syntax/tokens.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward::syntax {
namespace {

using TokenKind = Token::Kind;

constexpr size_t kLongestWord = 1024;
constexpr int kTabStop = 8;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_word_part(char c) { return is_letter(c) || is_digit(c); }

/// Takes in any letters too, so that "3x" is one bad number.
size_t number_length(std::string_view text) {
  size_t n = 1;
  for (; n < text.size() && !text.substr(n).starts_with(".."); ++n) {
    const bool after_e = text[n - 1] == 'e' || text[n - 1] == 'E';
    const bool is_sign = text[n] == '+' || text[n] == '-';
    if (!is_word_part(text[n]) && text[n] != '.' && !(after_e && is_sign)) break;
  }
  return n;
}

Token first_token(std::string_view text) {
  if (text.empty()) return {};
  if (is_letter(text[0]) || is_digit(text[0])) {
    const size_t n = is_digit(text[0])
                         ? number_length(text)
                         : std::ranges::find_if_not(text, is_word_part) - text.begin();
    if (n > kLongestWord) return {TokenKind::invalid, text.substr(0, n)};
    return {is_digit(text[0]) ? TokenKind::number : TokenKind::name, text.substr(0, n)};
  }
  if (text[0] == '"') {
    for (size_t n = 1; n < text.size() && text[n] != '\n'; ++n) {
      if (text[n] == '"') return {TokenKind::string, text.substr(0, n + 1)};
      if (text[n] == '\\' && !text.substr(n + 1).starts_with('\n')) ++n;
    }
  }
  for (const std::string_view pair : {"<=", ">=", "==", "!=", "..", "//"}) {
    if (text.starts_with(pair)) return {TokenKind::punctuation, text.substr(0, 2)};
  }
  const bool known = std::string_view("()[],:=<>+-*/%@^.").find(text[0]) != std::string_view::npos;
  return {known ? TokenKind::punctuation : TokenKind::invalid, text.substr(0, 1)};
}

template <class T, class... Base>
bool parse_whole(std::string_view text, T& value, Base... base) {
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value, base...);
  return error == std::errc() && end == last;
}

}  // namespace

std::string message_with_caret(std::string_view file, std::string_view text, const char* place,
                               std::string_view cause) {
  constexpr size_t kMostShown = 80;  // On each side, since generated lines are long.
  std::string_view before = text.substr(0, place - text.data());
  std::string_view after = text.substr(before.size());
  const auto line = 1 + std::ranges::count(before, '\n');
  before.remove_prefix(before.rfind('\n') + 1);
  before.remove_prefix(std::min(before.find_first_not_of(" \t\xEF\xBB\xBF"), before.size()));
  before.remove_prefix(before.size() - std::min(before.size(), kMostShown));
  after = after.substr(0, std::min(after.find_first_of("\r\n"), kMostShown));
  const std::string shown = printable(before);
  return fmt::format("{}:{}: {}\n    {}{}\n    {:>{}}", printable(file), line, cause, shown,
                     printable(after), '^', shown.size() + 1);
}

TokenReader::TokenReader(std::string_view text) : rest_(text) {
  if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
  taken_ = rest_.substr(0, 0);
  scan();
}

void TokenReader::skip_blanks() {
  while (!rest_.empty()) {
    const char c = rest_[0];
    if (c == '#') {
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
      continue;
    }
    if (c == '\n' || (c == '\r' && !rest_.starts_with("\r\n"))) {
      ++next_line_;
      next_indent_ = open_brackets_ > 0 ? -1 : 0;
    } else if (c != ' ' && c != '\t' && c != '\r') {
      return;
    } else if (next_indent_ >= 0 && next_indent_ < kMaxTextBytes && c != '\r') {
      next_indent_ = static_cast<int>(round_up(next_indent_ + 1, c == '\t' ? kTabStop : 1));
    }
    rest_.remove_prefix(1);
  }
}

void TokenReader::scan() {
  skip_blanks();
  next_ = first_token(rest_);
  rest_.remove_prefix(next_.text.size());
}

void TokenReader::expect_header(std::string_view language, int version) {
  const std::string header = fmt::format("sunward {} {}", language, version);
  if (std::ssize(rest_) > kMaxTextBytes) {
    throw InputError("the text is past the limit of {} MiB; keep large constants in .npy files",
                     kMaxTextBytes >> 20);
  }
  begin_statement();
  if (!accept("sunward") || !accept(language) || peek().kind != TokenKind::number) {
    throw InputError("this is not a .{} file: its first line must be '{}'", language, header);
  }
  if (const Token found = take(); found.text != std::to_string(version)) {
    throw InputError("the file has version {}, but this Sunward reads only '{}'; upgrade Sunward",
                     found.text, header);
  }
}

int TokenReader::next_indent() const {
  expect_end();
  return next_.kind == TokenKind::end ? -1 : next_indent_;
}

void TokenReader::begin_statement() {
  indent_ = next_indent_;
  next_indent_ = -1;
  continues_ = false;
}

Token TokenReader::peek() const {
  return next_indent_ < 0 || (continues_ && next_indent_ > indent_) ? next_ : Token{};
}

Token TokenReader::peek_second() const {
  TokenReader ahead = *this;
  ahead.take();
  return ahead.peek();
}

Token TokenReader::take() {
  const Token token = peek();
  if (token.kind == TokenKind::end) return token;
  if (token.text == "(" || token.text == "[") ++open_brackets_;
  if (token.text == ")" || token.text == "]") --open_brackets_;
  taken_ = token.text;
  taken_line_ = next_line_;
  next_indent_ = -1;
  scan();
  return token;
}

bool TokenReader::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void TokenReader::expect(std::string_view text) {
  if (!accept(text)) unexpected(quote(text));
}

void TokenReader::expect_end() const {
  if (peek().kind != TokenKind::end) unexpected("the end of the line");
}

void TokenReader::unexpected(std::string_view wanted) const {
  const Token token = peek();
  std::string found = quote(token.text);
  if (token.kind == TokenKind::end) found = "the end of the line";
  if (token.text == "\"") found = "a string without its closing quote";
  if (token.text.size() > kLongestWord) found += ", which is too long";
  const char* place = token.kind == TokenKind::end ? std::to_address(taken_.end())
                                                   : std::to_address(token.text.begin());
  throw PlacedError(place, "expected {}, but found {}", wanted, found);
}

std::string TokenReader::take_name(std::string_view what) {
  if (peek().kind != TokenKind::name) unexpected(what);
  return std::string(take().text);
}

std::string TokenReader::take_string(std::string_view what) {
  if (peek().kind != TokenKind::string) unexpected(what);
  std::string_view rest = take().text;
  rest = rest.substr(1, rest.size() - 2);
  std::string text;
  while (!rest.empty()) {
    uint8_t byte = rest[0];
    size_t length = 1;
    if (rest.starts_with("\\\\") || rest.starts_with("\\\"")) {
      byte = rest[length++];
    } else if (rest[0] == '\\') {
      length = 4;
      if (rest.size() < length || rest[1] != 'x' || !parse_whole(rest.substr(2, 2), byte, 16)) {
        throw InputError(R"(a string has a bad escape; use \", \\ or \xHH)");
      }
    }
    text += static_cast<char>(byte);
    rest.remove_prefix(length);
  }
  return text;
}

DType TokenReader::take_type() {
  const std::optional<DType> type = parse_dtype(peek().text);
  if (!type) unexpected("a type such as f32, i64 or bool");
  take();
  return *type;
}

Scalar TokenReader::take_literal(DType type) {
  const std::string sign = accept("-") ? "-" : "";
  if (peek().kind != TokenKind::number && peek().kind != TokenKind::name) unexpected("a number");
  return parse_literal(sign + std::string(take().text), type);
}

bool is_identifier(std::string_view text) {
  const Token token = first_token(text);
  return token.kind == TokenKind::name && token.text == text;
}

std::string string_text(std::string_view text) {
  const bool is_clean_utf8 = printable(text) == text;
  std::string result = "\"";
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    if (c == '"' || c == '\\') result += '\\';
    const bool plain = byte >= 0x80 ? is_clean_utf8 : byte >= 0x20 && byte != 0x7f;
    result += plain ? std::string(1, c) : fmt::format("\\x{:02x}", byte);
  }
  return result + '"';
}

std::string literal_text(Scalar value, DType type) {
  if (type == DType::boolean) return value.integer != 0 ? "true" : "false";
  if (type == DType::u64) return std::to_string(static_cast<uint64_t>(value.integer));
  if (!is_float(type)) return std::to_string(value.integer);
  const std::string text = fmt::format("{}", value.real);
  const bool looks_whole =
      std::isfinite(value.real) && text.find_first_of(".e") == std::string::npos;
  return looks_whole ? text + ".0" : text;
}

Scalar parse_literal(std::string_view text, DType type) {
  if (type == DType::boolean && (text == "true" || text == "false")) {
    return {.integer = text == "true" ? 1 : 0};
  }
  if (double real = 0; is_float(type) && parse_whole(text, real)) return {.real = real};
  if (uint64_t bits = 0; type == DType::u64 && parse_whole(text, bits)) {
    return {.integer = static_cast<int64_t>(bits)};
  }
  if (int64_t whole = 0; !is_float(type) && type != DType::u64 && parse_whole(text, whole)) {
    if (convert({.integer = whole}, DType::i64, type).integer == whole) return {.integer = whole};
  }
  throw InputError("{} is not a value of type {}; change the number or the type", quote(text),
                   name_of(type));
}

}  // namespace sunward::syntax
