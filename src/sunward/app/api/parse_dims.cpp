#include "sunward/app/api/parse_dims.h"

#include <charconv>
#include <optional>

#include "sunward/error.h"

namespace sunward {
namespace {

std::optional<int64_t> parse_size(std::string_view text) {
  int64_t size = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return size;
}

std::optional<Range> parse_range(std::string_view text) {
  const size_t colon = text.find(':');
  const auto least = parse_size(text.substr(0, colon));
  const auto most = colon == std::string::npos ? least : parse_size(text.substr(colon + 1));
  if (!least || !most) return std::nullopt;
  return Range{*least, *most};
}

}  // namespace

std::map<std::string, Range> parse_dims(const std::vector<std::string>& flags) {
  std::map<std::string, Range> dims;
  for (const std::string& flag : flags) {
    const size_t equals = flag.rfind('=');
    const auto range =
        equals == std::string::npos ? std::nullopt : parse_range(flag.substr(equals + 1));
    if (!range) {
      throw InputError("--dim takes NAME=SIZE or NAME=MIN:MAX, such as seq=128, not {}",
                       quote(flag));
    }
    if (!dims.emplace(flag.substr(0, equals), *range).second) {
      throw InputError("--dim gives {} twice; give it once", quote(flag.substr(0, equals)));
    }
  }
  return dims;
}

}  // namespace sunward
