#include "sunward/tuning/exam/exam.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"
#include "sunward/tuning/exam/answer_log.h"
#include "sunward/tuning/exam/construction.h"
#include "sunward/tuning/exam/questions.h"

namespace sunward::exam {
namespace {

constexpr std::string_view kConstruction = "construction";

/// A question or a task of construction.
struct Item {
  Question question;
  std::function<bool(std::string_view)> is_right;
  std::function<std::string(std::string_view)> follow_up;
};

std::vector<Item> items_of(const Settings& settings) {
  std::vector<Item> items;
  for (const Question& question :
       questions(settings.seed, settings.track == kConstruction ? 0 : settings.questions)) {
    // No feedback here: with two choices, "wrong" gives the answer away.
    items.push_back(
        {question, std::bind_front(is_right, question), [](std::string_view) {
           return "Check your work, correct it if need be, and end with the answer line again.";
         }});
  }
  if (settings.track == "questions") return items;
  require_sandbox();
  for (int difficulty = 1; difficulty <= kDifficulties; ++difficulty) {
    const Construction task(settings.seed, difficulty);
    items.push_back(
        {{fmt::format("model-{}", difficulty), std::string(kConstruction), difficulty,
          task.prompt()},
         std::bind_front(&Construction::passes, task),
         [task, has_feedback = settings.feedback](std::string_view reply) {
           return (has_feedback ? task.feedback(reply) + "\n" : "") +
                  "Check your program, correct it if need be, and give all of it again.";
         }});
  }
  return items;
}

/// Wilson's interval. Runs that repeat a question are not independent, so a question counts once.
Score finished(Score score, int runs) {
  constexpr double kZ = 1.96;
  const double count = score.kind == kConstruction ? score.attempts : score.attempts / runs;
  const double share = score.accuracy();
  const double pull = kZ * kZ / count;
  const double reach = std::sqrt(pull * share * (1 - share) + pull * pull / 4);
  score.low = std::max(0.0, (share + pull / 2 - reach) / (1 + pull));
  score.high = std::min(1.0, (share + pull / 2 + reach) / (1 + pull));
  score.chance /= score.attempts;
  return score;
}

class Sitting {
 public:
  Sitting(const Settings& settings, chat::Client& client, AnswerLog& log)
      : result_{client.settings().model, settings}, client_(client), log_(log) {}

  void take(const Item& item, int run) {
    chat::Conversation conversation{"You reason exactly about the memory traffic of loop nests.",
                                    {item.question.prompt}};
    for (int round = 0;; ++round) {
      const AnswerLog::Entry& entry = answer(item, {item.question.id, run, round}, conversation);
      result_.incomplete += entry.is_complete ? 0 : 1;
      tally(item.question, round, entry.is_right);
      if (round == result_.settings.revisions) return;
      conversation.turns.push_back(entry.reply);
      conversation.turns.push_back(item.follow_up(entry.reply));
    }
  }

  Result result() const {
    Result all = result_;
    for (const auto& [key, score] : scores_)
      all.scores.push_back(finished(score, all.settings.runs));
    all.tokens = client_.tokens_spent();
    return all;
  }

 private:
  const AnswerLog::Entry& answer(const Item& item, const AnswerLog::Key& key,
                                 const chat::Conversation& conversation) {
    if (const AnswerLog::Entry* logged = log_.find(key)) {
      ++result_.resumed;
      return *logged;
    }
    const chat::Reply reply = client_.ask(conversation);
    const bool is_complete = reply.end == chat::Reply::End::complete;
    return log_.add(key, {reply.text, is_complete && item.is_right(reply.text), is_complete});
  }

  void tally(const Question& question, int round, bool is_right) {
    const auto add = [&](const std::string& kind, int difficulty) {
      Score& score =
          scores_
              .try_emplace({round, kind == kConstruction, kind != "questions", kind, difficulty},
                           Score{kind, difficulty, round})
              .first->second;
      ++score.attempts;
      score.right += is_right ? 1 : 0;
      score.chance += question.chance;
    };
    add(question.kind, question.difficulty);
    add(question.kind == kConstruction ? question.kind : "questions", 0);
  }

  Result result_;
  chat::Client& client_;
  AnswerLog& log_;
  /// Ordered by round and track, with each track's total first.
  std::map<std::tuple<int, bool, bool, std::string, int>, Score> scores_;
};

/// A damaged one is begun again, which a log that the user named never is.
Path cached_log(const std::string& identity, const std::string& url) {
  Path file = cache_folder("exams") / fmt::format("{}.jsonl", fingerprint(identity + url));
  try {
    const AnswerLog readable(file, identity);
  } catch (const InputError&) {
    remove_all(file);
  }
  return file;
}

}  // namespace

Result sit(const Settings& settings, chat::Client& client,
           const std::function<void(std::string_view)>& progress) {
  const std::vector<Item> items = items_of(settings);
  const std::string identity = fmt::format("{}, seed {}, {} feedback", client.settings().model,
                                           settings.seed, settings.feedback ? "with" : "without");
  const Path file =
      settings.log.empty() ? cached_log(identity, client.settings().url) : Path(settings.log);
  AnswerLog log(file, identity);
  Sitting sitting(settings, client, log);
  try {
    for (int run = 0; run < settings.runs; ++run) {
      for (size_t i = 0; i < items.size(); ++i) {
        progress(fmt::format("run {} of {}, item {} of {}", run + 1, settings.runs, i + 1,
                             items.size()));
        sitting.take(items[i], run);
      }
    }
  } catch (const chat::Unavailable& error) {
    throw Error("{}. The same command goes on from here", error.what());
  }
  if (settings.log.empty()) remove(file);
  return sitting.result();
}

}  // namespace sunward::exam
