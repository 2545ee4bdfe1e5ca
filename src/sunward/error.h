#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace sunward {

/// A fault of Sunward or its environment (exit status 3), and the base of all our errors.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Unusable input or options (exit status 2). The message names the cause and the fix.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Generated code gave a wrong answer (exit status 1).
class VerificationError : public Error {
 public:
  using Error::Error;
};

/// The caller asked to stop before there was a result (exit status 130).
class Interrupted : public Error {
 public:
  using Error::Error;
};

/// `text` with control characters and invalid UTF-8 escaped, so that it is safe on a terminal.
std::string printable(std::string_view text);

/// The same for a compiler's or Python's message, which is meant to be read over several lines.
std::string printable_lines(std::string_view text);

/// A user's name for a message: printable, shortened if very long, and in single quotes.
std::string quote(std::string_view name);

}  // namespace sunward
