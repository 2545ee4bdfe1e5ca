#include "sunward/tuning/exam/answer_log.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "sunward/error.h"

namespace sunward::exam {

AnswerLog::AnswerLog(Path file, const std::string& identity) : file_(std::move(file)) {
  using nlohmann::json;
  const json header = {{"version", 1}, {"exam", identity}};
  if (!exists(file_) || is_empty(file_)) write_file(file_, header.dump() + "\n");
  const std::string text = read_file(file_);
  std::istringstream lines(text);
  std::string line;
  std::getline(lines, line);
  if (json::parse(line, nullptr, false) != header)
    throw InputError("{} is not a log of this exam ({}); choose another --log",
                     quote(file_.string()), printable(identity));
  for (int number = 2; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \r") == std::string::npos) continue;
    try {
      const json entry = json::parse(line);
      entries_[{entry.at("item").get<std::string>(), entry.at("run").get<int>(),
                entry.at("round").get<int>()}] = {entry.at("reply").get<std::string>(),
                                                  entry.at("right").get<bool>(),
                                                  entry.at("complete").get<bool>()};
    } catch (const json::exception&) {
      if (!lines.eof())
        throw InputError("line {} of {} is damaged; mend or remove it", number,
                         quote(file_.string()));
      resize_file(file_, text.size() - line.size());  // The interruption cut it short.
      return;
    }
  }
  if (!text.ends_with('\n')) append_to_file(file_, "\n");
}

const AnswerLog::Entry* AnswerLog::find(const Key& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

const AnswerLog::Entry& AnswerLog::add(const Key& key, Entry entry) {
  const auto& [item, run, round] = key;
  const nlohmann::ordered_json line = {{"item", item},
                                       {"run", run},
                                       {"round", round},
                                       {"right", entry.is_right},
                                       {"complete", entry.is_complete},
                                       {"reply", entry.reply}};
  append_to_file(file_, line.dump() + "\n");
  return entries_[key] = std::move(entry);
}

}  // namespace sunward::exam
