#include "sunward/llm/protocol.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "sunward/base/error.h"
#include "sunward/llm/http.h"

namespace sunward::llm {
namespace {

using nlohmann::json;

constexpr std::string_view kOpenAiHost = "api.openai.com";
constexpr std::string_view kAnthropicHost = "api.anthropic.com";

/// A vendor's key goes only to that vendor.
std::string key_for(const std::string& host) {
  const char* found = std::getenv("SUNWARD_LLM_KEY");
  if (found == nullptr && host == kOpenAiHost) found = std::getenv("OPENAI_API_KEY");
  if (found == nullptr && host == kAnthropicHost) found = std::getenv("ANTHROPIC_API_KEY");
  std::string key = found == nullptr ? "" : found;
  key.erase(key.find_last_not_of(" \r\n") + 1);
  if (key.find_first_of("\r\n") != std::string::npos)
    throw InputError("the language model's key has a line break in it");
  return key;
}

int64_t tokens_in(const json& body, const char* read, const char* written) {
  const json usage = body.value("usage", json());
  return usage.is_object() ? usage.value(read, int64_t{0}) + usage.value(written, int64_t{0}) : 0;
}

Reply openai_reply(const json& body) {
  const json& choice = body.at("choices").at(0);
  const json& message = choice.at("message");
  Reply reply{.tokens = tokens_in(body, "prompt_tokens", "completion_tokens")};
  if (const json content = message.value("content", json()); !content.is_null())
    reply.text = content;
  const json reason = choice.value("finish_reason", json());
  if (reason == "length") reply.end = Reply::End::cut_off;
  if (reason == "content_filter" || message.value("refusal", json()).is_string())
    reply.end = Reply::End::refused;
  return reply;
}

Reply anthropic_reply(const json& body) {
  Reply reply{.tokens = tokens_in(body, "input_tokens", "output_tokens")};
  for (const json& block : body.at("content")) {
    if (block.at("type") == "text") reply.text += block.at("text").get<std::string>();
  }
  const json reason = body.value("stop_reason", json());
  if (reason == "max_tokens") reply.end = Reply::End::cut_off;
  if (reason == "refusal") reply.end = Reply::End::refused;
  return reply;
}

}  // namespace

Protocol::Protocol(const std::string& address) {
  const Url parsed = parse_url(address);
  std::string path = parsed.path.substr(0, parsed.path.find_last_not_of('/') + 1);
  host_ = parsed.host;
  key_ = key_for(host_);
  is_anthropic_ =
      path.ends_with("/messages") || (host_ == kAnthropicHost && !path.ends_with("/completions"));
  const std::string route = is_anthropic_ ? "/messages" : "/chat/completions";
  if (path.empty()) path = "/v1";
  url_ = with_path(address, path.ends_with(route) ? path : path + route);
}

std::vector<std::string> Protocol::headers() const {
  std::vector<std::string> lines = {"Content-Type: application/json", "Expect:"};
  if (is_anthropic_) lines.emplace_back("anthropic-version: 2023-06-01");
  if (!key_.empty())
    lines.push_back((is_anthropic_ ? "x-api-key: " : "Authorization: Bearer ") + key_);
  return lines;
}

std::string Protocol::request(const std::string& model, const Conversation& conversation,
                              int64_t most_tokens) const {
  // OpenAI's reasoning models refuse the older name, which is the one that other servers know.
  json body = {{"model", model},
               {host_ == kOpenAiHost ? "max_completion_tokens" : "max_tokens", most_tokens}};
  if (is_anthropic_) {
    body["system"] = conversation.system;
  } else {
    body["messages"].push_back({{"role", "system"}, {"content", conversation.system}});
  }
  for (size_t i = 0; i < conversation.turns.size(); ++i) {
    const std::string& text = conversation.turns[i];  // Anthropic refuses an empty turn.
    body["messages"].push_back({{"role", i % 2 == 0 ? "user" : "assistant"},
                                {"content", text.empty() ? "(nothing)" : text}});
  }
  return body.dump(-1, ' ', false, json::error_handler_t::replace);
}

Reply Protocol::reply_in(const std::string& body) const {
  try {
    Reply reply = (is_anthropic_ ? anthropic_reply : openai_reply)(json::parse(body));
    reply.text = without_key(reply.text);
    return reply;
  } catch (const json::exception&) {
    return {.end = Reply::End::malformed};
  }
}

std::string Protocol::without_key(std::string text) const {
  // Local servers are given stand-ins such as "x" or "none", which also occur in code.
  constexpr size_t kShortestSecret = 8;
  constexpr std::string_view kMask = "[key]";
  if (key_.size() < kShortestSecret) return text;
  for (size_t at = text.find(key_); at != std::string::npos;
       at = text.find(key_, at + kMask.size()))
    text.replace(at, key_.size(), kMask);
  return text;
}

}  // namespace sunward::llm
