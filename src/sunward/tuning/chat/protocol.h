#pragma once

#include <string>
#include <vector>

#include "sunward/tuning/chat/conversation.h"

namespace sunward::chat {

/// How to speak to one server: OpenAI's chat completions, or Anthropic's messages.
class Protocol {
 public:
  /// Reads the key from the environment. Throws InputError if it would cross a network unencrypted.
  explicit Protocol(const std::string& address);

  const std::string& url() const { return url_; }
  bool has_choices() const { return !is_anthropic_; }
  std::vector<std::string> headers() const;
  std::string request(const std::string& model, const Conversation& conversation,
                      int64_t most_tokens, size_t choices = 1,
                      std::optional<double> temperature = {}) const;
  /// At least one. The first has the tokens of all.
  std::vector<Reply> replies_in(const std::string& body, int64_t most_tokens) const;

  /// What a server's error holds against the request's limit on the reply.
  enum class Complaint : uint8_t { none, name, size };
  static Complaint complaint_in(const std::string& error);
  /// Goes over to the limit's other name. False if there is none left to try.
  bool rename_limit();

  /// For whatever a server says, as some repeat the key in their errors.
  std::string without_key(std::string text) const;

 private:
  std::string url_;
  std::string key_;
  bool is_anthropic_ = false;
  bool has_newer_limit_name_ = false;
  bool was_limit_renamed_ = false;
};

}  // namespace sunward::chat
