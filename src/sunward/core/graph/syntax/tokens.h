#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "sunward/dtype.h"
#include "sunward/error.h"

// The words of `.graph` and `.tile` files. Errors are InputErrors without a place: the parser of a
// whole file adds its name and TokenReader::line().

namespace sunward::syntax {

constexpr int64_t kMaxTextBytes = int64_t{256} << 20;

/// An error that knows which character of the text it is about, unless `place` is null.
class PlacedError : public InputError {
 public:
  template <class... Args>
  PlacedError(const char* place, fmt::format_string<Args...> format, Args&&... args)
      : InputError(format, std::forward<Args>(args)...), place_(place) {}

  const char* place() const { return place_; }

 private:
  const char* place_;
};

/// "file:line: cause", then that line of `text` and a caret under `place`.
std::string message_with_caret(std::string_view file, std::string_view text, const char* place,
                               std::string_view cause);

struct Token {
  enum class Kind : uint8_t { end, name, number, string, punctuation, invalid };
  Kind kind = Kind::end;
  std::string_view text;
};

/// Reads a text one statement at a time. A statement ends with its line, unless a bracket is open.
/// To look further ahead, copy the reader.
class TokenReader {
 public:
  explicit TokenReader(std::string_view text);

  /// Reads the first statement, `sunward <language> <version>`.
  void expect_header(std::string_view language, int version);

  /// Checks that the current statement is over. Returns the next one's indentation, or -1 for none.
  int next_indent() const;
  void begin_statement();
  /// Lets the current statement go on over the lines that are indented further.
  void allow_continuation() { continues_ = true; }

  /// Of kind `end` once the statement is over.
  Token peek() const;
  Token peek_second() const;
  Token take();
  bool at(std::string_view text) const { return peek().text == text; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  void expect_end() const;

  /// `what` is the part that an error says was expected.
  std::string take_name(std::string_view what);
  std::string take_string(std::string_view what);
  DType take_type();
  /// A value of `type` as `literal_text` writes it.
  Scalar take_literal(DType type);

  /// Calls `item` for each part of `open item, item close`, where a last comma is allowed.
  template <class Item>
  void take_list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",") && !at(close)) unexpected("',' or '" + std::string(close) + "'");
    }
  }

  [[noreturn]] void unexpected(std::string_view wanted) const;
  /// Where reading has got to, from 1.
  int line() const { return peek().kind == Token::Kind::end ? taken_line_ : next_line_; }
  /// Where the last token that was taken starts.
  const char* place() const { return taken_.data(); }

 private:
  void skip_blanks();
  void scan();

  std::string_view rest_;
  std::string_view taken_;
  Token next_;
  int next_line_ = 1;
  int next_indent_ = 0;  ///< -1 unless `next_` is the first on its line, outside brackets.
  int taken_line_ = 1;
  int open_brackets_ = 0;
  int indent_ = 0;
  bool continues_ = false;
};

bool is_identifier(std::string_view text);
/// In double quotes, with the escapes \", \\ and \xHH.
std::string string_text(std::string_view text);

/// A float always has a point or an exponent, or is inf or nan. Reading it back gives the same
/// fp64.
std::string literal_text(Scalar value, DType type);
Scalar parse_literal(std::string_view text, DType type);

}  // namespace sunward::syntax
