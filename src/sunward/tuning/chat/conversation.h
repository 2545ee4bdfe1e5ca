#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sunward::chat {

struct Conversation {
  std::string system;
  std::vector<std::string> turns;  ///< Ours and the model's by turns; ours first and last.
};

struct Reply {
  enum class End : uint8_t { complete, cut_off, refused, malformed };
  End end = End::complete;
  std::string text;
  int64_t tokens = 0;  ///< Read and written, as the server counts them; 0 if it does not.
};

std::string_view name_of(Reply::End end);

struct CodeBlock {
  std::string language;  ///< In lower case; may be empty.
  std::string text;
};

/// The last ``` block of a reply. Nothing if that is left open, as those before it are drafts.
std::optional<CodeBlock> last_code_block(std::string_view reply);

}  // namespace sunward::chat
