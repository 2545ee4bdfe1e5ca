#include "sunward/tuning/chat/protocol.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"
#include "sunward/tuning/chat/http.h"

namespace sunward::chat {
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

using Words = std::initializer_list<std::string_view>;

bool mentions(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](auto word) { return text.find(word) != text.npos; });
}

int64_t tokens_in(const json& body, const char* name) {
  const json count = body.value(json::json_pointer("/usage") / name, json());
  return count.is_number_integer() ? std::clamp<int64_t>(count, 0, INT32_MAX) : 0;
}

/// Servers pass on the words of whichever vendor is behind them, so both protocols have them all.
Reply::End end_for(const json& reason) {
  const std::string word = reason.is_string() ? lower_case(reason) : "";
  if (mentions(word, {"length", "max_", "limit", "context", "incomplete", "pause", "abort", "error",
                      "insufficient"}))
    return Reply::End::cut_off;
  if (mentions(word, {"filter", "refusal", "safety"})) return Reply::End::refused;
  return Reply::End::complete;
}

/// Content is a string, or a list of blocks of which some hold the model's reasoning.
std::string text_in(const json& content) {
  if (content.is_null()) return "";
  if (!content.is_array()) return content;
  std::string text;
  for (const json& block : content) {
    if (block.at("type") == "text") text += block.at("text").get<std::string>();
  }
  return text;
}

/// A model that spent the whole limit on reasoning may have no message at all.
Reply openai_reply(const json& choice) {
  Reply reply{end_for(choice.value("finish_reason", json())),
              text_in(choice.value(json::json_pointer("/message/content"), json()))};
  const json refusal = choice.value(json::json_pointer("/message/refusal"), json());
  if (refusal.is_string() && !refusal.get<std::string>().empty()) reply.end = Reply::End::refused;
  if (reply.end == Reply::End::complete && !choice.contains("message"))
    reply.end = Reply::End::malformed;
  return reply;
}

Reply anthropic_reply(const json& body) {
  return {end_for(body.value("stop_reason", json())), text_in(body.at("content"))};
}

/// Some servers leave the reasoning in the text, where its drafts would pass for the answer.
void drop_reasoning(Reply& reply) {
  constexpr std::string_view kEnd = "</think>";
  if (const size_t end = reply.text.find(kEnd); end != std::string::npos) {
    reply.text.erase(0, end + kEnd.size());
  } else if (reply.text.starts_with("<think>")) {
    reply.text.clear();
    reply.end = Reply::End::cut_off;
  }
}

}  // namespace

Protocol::Protocol(const std::string& address) {
  const Url parsed = parse_url(address);
  std::string path = parsed.path.substr(0, parsed.path.find_last_not_of('/') + 1);
  const std::string& host = parsed.host;
  key_ = key_for(host);
  if ((!key_.empty() || parsed.has_secret) && !parsed.is_encrypted && !parsed.is_loopback) {
    throw InputError(
        "the key would go to {} unencrypted; use https or a tunnel to localhost, or {} if the "
        "server needs no key",
        quote(host), parsed.has_secret ? "take it out of the address" : "unset SUNWARD_LLM_KEY");
  }
  // OpenAI's reasoning models refuse the older name, which is the one that other servers know.
  has_newer_limit_name_ = host.ends_with(".openai.com") || host.ends_with(".openai.azure.com");
  is_anthropic_ =
      path.ends_with("/messages") || (host == kAnthropicHost && !path.ends_with("/completions"));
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
                              int64_t most_tokens, size_t choices,
                              std::optional<double> temperature) const {
  const bool is_newer = has_newer_limit_name_ && !is_anthropic_;
  json body = {{"model", model}, {is_newer ? "max_completion_tokens" : "max_tokens", most_tokens}};
  if (choices > 1 && has_choices()) body["n"] = choices;
  if (temperature) body["temperature"] = *temperature;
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

std::vector<Reply> Protocol::replies_in(const std::string& body, int64_t most_tokens) const {
  try {
    const json parsed = json::parse(body);
    std::vector<Reply> replies{is_anthropic_ ? anthropic_reply(parsed)
                                             : openai_reply(parsed.at("choices").at(0))};
    for (size_t i = 1; has_choices() && i < parsed["choices"].size(); ++i)
      replies.push_back(openai_reply(parsed["choices"][i]));
    const int64_t written =
        tokens_in(parsed, is_anthropic_ ? "output_tokens" : "completion_tokens");
    replies[0].tokens =
        written + tokens_in(parsed, is_anthropic_ ? "input_tokens" : "prompt_tokens");
    for (Reply& reply : replies) {
      // Some servers give no reason, or always the same one.
      if (reply.end == Reply::End::complete && written == most_tokens * std::ssize(replies))
        reply.end = Reply::End::cut_off;
      drop_reasoning(reply);
      reply.text = without_key(reply.text);
    }
    return replies;
  } catch (const json::exception&) {
    return {{.end = Reply::End::malformed}};
  }
}

Protocol::Complaint Protocol::complaint_in(const std::string& error) {
  const std::string text = lower_case(error);
  if (mentions(text, {"token", "context"}) &&
      mentions(text, {"too large", "too long", "too high", "exceed", "maximum", "at most",
                      "less than", "greater than", "range", "between", "<="}))
    return Complaint::size;
  return mentions(text, {"max_tokens", "max_completion_tokens"}) ? Complaint::name
                                                                 : Complaint::none;
}

bool Protocol::rename_limit() {
  if (is_anthropic_ || was_limit_renamed_) return false;
  has_newer_limit_name_ = !has_newer_limit_name_;
  was_limit_renamed_ = true;
  return true;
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

}  // namespace sunward::chat
