#include "sunward/tuning/chat/client.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <thread>

#include "sunward/analysis/measure/timing.h"
#include "sunward/tuning/chat/http.h"

namespace sunward::chat {
namespace {

constexpr int kAttempts = 4;
constexpr double kLongestReplySeconds = 1800;
constexpr double kLongestPauseSeconds = 60;

// Limits on a reply, when the user sets none. A model's reasoning counts against them, and takes
// tens of thousands of tokens on a hard question.
constexpr int64_t kFirstReplyTokens = 32768;
constexpr int64_t kMostReplyTokens = 131072;
constexpr int64_t kFewestReplyTokens = 512;   ///< For a server with a small context.
constexpr int64_t kUsefulReplyTokens = 4096;  ///< A budget with less than this left is spent.

bool is_bad_request(long status) { return status == 400 || status == 413 || status == 422; }

bool may_pass(long status) {
  return status == 0 || status == 408 || status == 429 || status >= 500;
}

/// For what has not been sent yet, and for servers that do not count.
int64_t estimated_tokens(std::string_view text) { return std::ssize(text) / 3; }

}  // namespace

void check_settings(const Settings& settings) {
  const Protocol usable(settings.url);
  if (settings.model.empty())
    throw InputError("--llm needs --llm-model, the name that the server knows the model by");
  if (!settings.transcript.empty()) append_to_file(settings.transcript, "");
}

Client::Client(Settings settings, std::function<bool()> should_stop, int64_t tokens_spent)
    : settings_(std::move(settings)),
      protocol_(settings_.url),
      should_stop_(std::move(should_stop)),
      reply_tokens_(settings_.reply_tokens > 0 ? settings_.reply_tokens : kFirstReplyTokens),
      may_raise_limit_(settings_.reply_tokens == 0),
      tokens_spent_(tokens_spent) {
  check_settings(settings_);
}

Reply Client::ask(const Conversation& conversation) { return ask_for(1, conversation).front(); }

std::vector<Reply> Client::ask_for(size_t count, const Conversation& conversation) {
  const int64_t prompt_tokens =
      estimated_tokens(protocol_.request(settings_.model, conversation, 0));
  const double start = now();
  const double deadline = start + settings_.seconds - seconds_spent_;
  int64_t limit = 0;
  Response response;
  // Some servers turn down a request for several choices, each in its own words.
  const auto drops_choices = [&] {
    return is_bad_request(response.status) && std::exchange(count, 1) > 1;
  };
  do {
    limit = reply_limit(prompt_tokens, count);
    response = exchange(
        protocol_.request(settings_.model, conversation, limit, count, settings_.temperature),
        deadline);
  } while (adapt_to(response, limit) || drops_choices());
  if (response.status != 200) throw_failure(response);
  seconds_spent_ += now() - start;

  std::vector<Reply> replies = protocol_.replies_in(response.body, limit);
  if (replies[0].tokens <= 0)
    for (Reply& reply : replies) reply.tokens = prompt_tokens + estimated_tokens(reply.text);
  for (const Reply& reply : replies) {
    tokens_spent_ += reply.tokens;
    if (!settings_.transcript.empty()) record(conversation, reply);
  }
  if (std::ranges::count(replies, Reply::End::cut_off, &Reply::end) == std::ssize(replies)) {
    // A reply that the budget cut off must not be held against the model.
    if (limit < reply_tokens_) throw_tokens_spent();
    if (may_raise_limit_) reply_tokens_ = std::min(2 * reply_tokens_, kMostReplyTokens);
  }
  return replies;
}

int64_t Client::reply_limit(int64_t prompt_tokens, size_t count) const {
  const int64_t left =
      (settings_.tokens - tokens_spent_ - prompt_tokens) / static_cast<int64_t>(count);
  const bool is_fixed = settings_.reply_tokens > 0;
  if (left < (is_fixed ? reply_tokens_ : std::min(reply_tokens_, kUsefulReplyTokens)))
    throw_tokens_spent();
  return std::min(left, reply_tokens_);
}

bool Client::adapt_to(const Response& rejection, int64_t limit) {
  if (!is_bad_request(rejection.status)) return false;
  const Protocol::Complaint complaint = Protocol::complaint_in(rejection.body);
  if (complaint == Protocol::Complaint::name && protocol_.rename_limit()) return true;
  if (complaint == Protocol::Complaint::none || settings_.reply_tokens > 0 ||
      limit / 2 < kFewestReplyTokens)
    return false;
  reply_tokens_ = limit / 2;
  may_raise_limit_ = false;
  return true;
}

void Client::throw_tokens_spent() const {
  throw Unavailable("the language model's budget of {} tokens is spent; --llm-tokens sets it",
                    settings_.tokens);
}

void Client::throw_failure(const Response& response) const {
  throw Unavailable("the language model at {} {}: {}", parse_url(protocol_.url()).shown,
                    response.status == 0 ? "did not answer"
                                         : fmt::format("answered with status {}", response.status),
                    printable(protocol_.without_key(response.body).substr(0, 300)));
}

Response Client::exchange(const std::string& request, double deadline) const {
  for (int attempt = 1;; ++attempt) {
    if (is_stopped()) throw Unavailable("stopped while waiting for the language model");
    if (now() >= deadline)
      throw Unavailable("the language model's budget of {} seconds is spent; --llm-seconds sets it",
                        settings_.seconds);
    Response response = post(protocol_.url(), protocol_.headers(), request,
                             std::min(deadline - now(), kLongestReplySeconds), should_stop_);
    if (attempt == kAttempts || !may_pass(response.status)) return response;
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

}  // namespace sunward::chat
