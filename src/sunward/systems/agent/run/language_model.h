#pragma once

#include <atomic>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "sunward/systems/agent/language/value.h"
#include "sunward/tuning/chat/client.h"

namespace sunward::agent {

/// A chat server that is asked in the background, so that the browser goes on meanwhile.
class LanguageModel {
 public:
  /// Contacts nothing. Throws InputError for bad settings.
  explicit LanguageModel(chat::Settings settings);

  bool is_there() const { return !settings_.url.empty(); }

  /// The budget of tokens is for each task.
  void begin_task() { tokens_spent_ = 0; }

  /// So many replies to one conversation. The future throws chat::Unavailable.
  std::future<std::vector<chat::Reply>> ask(chat::Conversation conversation, size_t count);

  /// The answer to a plan's question, which fits the schema. The future throws PlanFault too.
  std::future<Value> answer(const Value& question_and_data, const Value& schema);

  /// While this is set, every request ends at once.
  std::atomic<bool> is_stopped = false;

 private:
  std::vector<chat::Reply> replies(const chat::Conversation& conversation, size_t count);
  std::vector<chat::Reply> request(const chat::Conversation& conversation, size_t count);

  chat::Settings settings_;
  std::atomic<int64_t> tokens_spent_ = 0;
  std::atomic<bool> has_choices_ = true;  ///< Until the server shows otherwise.
};

}  // namespace sunward::agent
