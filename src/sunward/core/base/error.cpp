#include "sunward/error.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace sunward {

std::string printable(std::string_view text) {
  const std::string escaped = fmt::format("{:?}", text);
  return escaped.substr(1, escaped.size() - 2);
}

std::string printable_lines(std::string_view text) {
  std::string kept(text.substr(0, text.find_last_not_of('\n') + 1));
  std::ranges::replace_if(
      kept, [](unsigned char c) { return c != '\n' && std::iscntrl(c) != 0; }, '?');
  return kept;
}

std::string quote(std::string_view name) {
  constexpr size_t kLongest = 300;
  return fmt::format("'{}{}'", printable(name.substr(0, kLongest)),
                     name.size() > kLongest ? "..." : "");
}

}  // namespace sunward
