#include "sunward/base/error.h"

#include <fmt/format.h>

namespace sunward {

std::string printable(std::string_view text) {
  const std::string escaped = fmt::format("{:?}", text);
  return escaped.substr(1, escaped.size() - 2);
}

std::string quote(std::string_view name) {
  constexpr size_t kLongest = 300;
  return fmt::format("'{}{}'", printable(name.substr(0, kLongest)),
                     name.size() > kLongest ? "..." : "");
}

}  // namespace sunward
