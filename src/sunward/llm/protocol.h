#pragma once

#include <string>
#include <vector>

#include "sunward/llm/conversation.h"

namespace sunward::llm {

/// How to speak to one server: OpenAI's chat completions, or Anthropic's messages.
class Protocol {
 public:
  /// Reads the key from the environment.
  explicit Protocol(const std::string& address);

  const std::string& url() const { return url_; }
  std::vector<std::string> headers() const;
  std::string request(const std::string& model, const Conversation& conversation,
                      int64_t most_tokens) const;
  Reply reply_in(const std::string& body) const;
  /// For whatever a server says, as some repeat the key in their errors.
  std::string without_key(std::string text) const;

 private:
  std::string url_;
  std::string host_;
  std::string key_;
  bool is_anthropic_ = false;
};

}  // namespace sunward::llm
