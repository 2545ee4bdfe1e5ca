#include "sunward/llm/client.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <thread>

#include "sunward/llm/http.h"
#include "sunward/measure/timing.h"

namespace sunward::llm {
namespace {

constexpr int kAttempts = 4;
constexpr double kLongestReplySeconds = 600;
constexpr double kLongestPauseSeconds = 60;

bool may_pass(long status) {
  return status == 0 || status == 408 || status == 429 || status >= 500;
}

/// For what has not been sent yet, and for servers that do not count.
int64_t estimated_tokens(std::string_view text) { return std::ssize(text) / 3; }

}  // namespace

void check_settings(const Settings& settings) {
  parse_url(settings.url);
  if (settings.model.empty())
    throw InputError("--llm needs --llm-model, the name that the server knows the model by");
  if (!settings.transcript.empty()) append_to_file(settings.transcript, "");
}

Client::Client(Settings settings, std::function<bool()> should_stop)
    : settings_(std::move(settings)),
      protocol_(settings_.url),
      should_stop_(std::move(should_stop)) {
  check_settings(settings_);
}

Reply Client::ask(const Conversation& conversation) {
  const int64_t prompt_tokens =
      estimated_tokens(protocol_.request(settings_.model, conversation, 0));
  // A reply that the budget cut off would be held against the model.
  if (tokens_spent_ + prompt_tokens + settings_.reply_tokens > settings_.tokens)
    throw Unavailable("the language model's budget of {} tokens is spent; --llm-tokens sets it",
                      settings_.tokens);
  const double start = now();
  Reply reply = protocol_.reply_in(
      exchange(protocol_.request(settings_.model, conversation, settings_.reply_tokens)));
  seconds_spent_ += now() - start;
  if (reply.tokens <= 0) reply.tokens = prompt_tokens + estimated_tokens(reply.text);
  tokens_spent_ += reply.tokens;
  if (!settings_.transcript.empty()) record(conversation, reply);
  return reply;
}

std::string Client::exchange(const std::string& request) {
  const double deadline = now() + settings_.seconds - seconds_spent_;
  for (int attempt = 1;; ++attempt) {
    if (is_stopped()) throw Unavailable("stopped while waiting for the language model");
    if (now() >= deadline)
      throw Unavailable("the language model's budget of {} seconds is spent; --llm-seconds sets it",
                        settings_.seconds);
    const Response response = post(protocol_.url(), protocol_.headers(), request,
                                   std::min(deadline - now(), kLongestReplySeconds), should_stop_);
    if (response.status == 200) return response.body;
    if (attempt == kAttempts || !may_pass(response.status)) {
      throw Unavailable("the language model at {} {}: {}", parse_url(protocol_.url()).shown,
                        response.status == 0
                            ? "did not answer"
                            : fmt::format("answered with status {}", response.status),
                        printable(protocol_.without_key(response.body).substr(0, 300)));
    }
    const double backoff = 0.25 * (1 << attempt);
    pause(std::min(
        {std::max(backoff, response.retry_after_seconds), kLongestPauseSeconds, deadline - now()}));
  }
}

void Client::pause(double seconds) const {
  for (const double end = now() + seconds; now() < end && !is_stopped();)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

void Client::record(const Conversation& conversation, const Reply& reply) const {
  const nlohmann::ordered_json line = {
      {"model", settings_.model}, {"system", conversation.system}, {"turns", conversation.turns},
      {"reply", reply.text},      {"end", name_of(reply.end)},     {"tokens", reply.tokens}};
  append_to_file(settings_.transcript,
                 line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace sunward::llm
