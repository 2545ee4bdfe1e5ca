#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Text is held in UTF-8, and counted in code points as Python counts it.

namespace sunward::agent {

/// The place of the first byte that is not UTF-8.
std::optional<size_t> invalid_utf8_at(std::string_view text);
std::u32string decoded(std::string_view text);
std::string encoded(std::u32string_view points);
size_t length_of(std::string_view text);

/// As `text.find(part)`, in linear time whatever a page holds.
size_t find_text(std::string_view text, std::string_view part);

bool is_white(char32_t point);
std::string lowered(std::string_view text);
std::string raised(std::string_view text);

/// At most so many bytes of it, and then dots if there was more.
std::string abridged(std::string text, size_t bytes);

struct Span {
  size_t begin = 0;
  size_t end = 0;
};

/// The first match of a Perl-style pattern from byte `from` on: the whole, and then each group.
/// Empty if there is none. Throws InputError for a bad pattern, or one that takes too long.
std::vector<Span> first_match(std::string_view pattern, std::string_view text, size_t from = 0);

}  // namespace sunward::agent
