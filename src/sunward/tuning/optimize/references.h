#pragma once

#include <span>
#include <string_view>

// The manuals of our languages, for language models and coding agents.

namespace sunward {

struct LanguageReference {
  std::string_view name;
  std::string_view summary;
  std::string_view markdown;
};

std::span<const LanguageReference> language_references();
std::string_view tile_reference();
std::string_view graph_reference();

}  // namespace sunward
