#pragma once

#include <functional>
#include <limits>

#include "sunward/core/base/files.h"
#include "sunward/error.h"
#include "sunward/tuning/chat/protocol.h"

namespace sunward::chat {

struct Response;

struct Settings {
  std::string url;  ///< Empty for no language model.
  std::string model;
  int64_t tokens = 1'000'000;  ///< Read and written, in all.
  int64_t reply_tokens = 0;    ///< 0 to fit the limit to the model and the server.
  double seconds = std::numeric_limits<double>::infinity();  ///< Spent waiting for replies, in all.
  std::optional<double> temperature;                         ///< Without it, the server chooses.
  std::string transcript;  ///< A file that each exchange is added to, as a line of JSON.
};

/// Throws InputError. It contacts nothing.
void check_settings(const Settings& settings);

/// A budget is spent, we were told to stop, or the server is out of reach or turns us away.
class Unavailable : public Error {
 public:
  using Error::Error;
};

class Client {
 public:
  /// Contacts nothing. Throws InputError for bad settings.
  explicit Client(Settings settings, std::function<bool()> should_stop = {},
                  int64_t tokens_spent = 0);

  /// Tries four times where waiting may help. Throws Unavailable.
  Reply ask(const Conversation& conversation);
  /// The same for several choices in one request. A server that has none gives one reply.
  std::vector<Reply> ask_for(size_t count, const Conversation& conversation);

  int64_t tokens_spent() const { return tokens_spent_; }
  const Settings& settings() const { return settings_; }

 private:
  /// The limit for the next reply, within the budget. Throws Unavailable if that is spent.
  int64_t reply_limit(int64_t prompt_tokens, size_t count) const;
  /// Changes the limit or its name, if that is what the server turned down.
  bool adapt_to(const Response& rejection, int64_t limit);
  Response exchange(const std::string& request, double deadline) const;
  [[noreturn]] void throw_failure(const Response& response) const;
  [[noreturn]] void throw_tokens_spent() const;
  void pause(double seconds) const;
  bool is_stopped() const { return should_stop_ && should_stop_(); }
  void record(const Conversation& conversation, const Reply& reply) const;

  Settings settings_;
  Protocol protocol_;
  std::function<bool()> should_stop_;
  int64_t reply_tokens_;
  bool may_raise_limit_;
  int64_t tokens_spent_;
  double seconds_spent_ = 0;
};

}  // namespace sunward::chat
