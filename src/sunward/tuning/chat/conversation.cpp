#include "sunward/tuning/chat/conversation.h"

#include <array>
#include <sstream>
#include <utility>

#include "sunward/core/base/file_ending.h"

namespace sunward::chat {

std::string_view name_of(Reply::End end) {
  constexpr std::array kNames = {"complete", "cut off", "refused", "malformed"};
  return kNames.at(static_cast<size_t>(end));
}

std::optional<CodeBlock> last_code_block(std::string_view reply) {
  std::optional<CodeBlock> open;
  std::optional<CodeBlock> closed;
  std::istringstream lines{std::string(reply)};
  for (std::string line; std::getline(lines, line);) {
    std::string word;
    std::istringstream(line) >> word;
    if (!word.starts_with("```")) {
      if (open) open->text += line + "\n";
    } else if (open) {
      closed = std::exchange(open, std::nullopt);
    } else {
      open = {.language = lower_case(word.substr(3))};
    }
  }
  return open ? std::nullopt : closed;
}

}  // namespace sunward::chat
