#include "sunward/tuning/exam/questions.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"
#include "sunward/tuning/exam/cases.h"

namespace sunward::exam {
namespace {

constexpr std::string_view kRewardSource =
#include "reward.py.text"
    ;

/// The choices are drawn alike and ties are thrown away, so each letter is right equally often.
Question comparison(CaseSource& source, int choices) {
  for (;;) {
    std::vector<Case> cases = {source.next()};
    while (std::ssize(cases) < choices) cases.push_back(source.remapped(cases[0]));
    const auto best = std::ranges::min_element(cases, {}, &Case::traffic_bytes);
    if (std::ranges::count(cases, best->traffic_bytes, &Case::traffic_bytes) > 1) continue;
    std::string prompt = workload_text(cases[0]) + "\n";
    for (int i = 0; i < choices; ++i)
      prompt += fmt::format("{:c}: {}\n", 'A' + i, mapping_text(cases[i]));
    return {.kind = "compare",
            .prompt = prompt +
                      "Which mapping has the least traffic? End with a line \"ANSWER: <letter>\".",
            .answer = fmt::format("{:c}", 'A' + (best - cases.begin())),
            .chance = 1.0 / choices};
  }
}

Question prediction(CaseSource& source, bool of_traffic) {
  const Case one = source.next();
  return {.kind = of_traffic ? "traffic" : "buffer",
          .prompt = fmt::format(
              "{}\nMapping: {}\nWhat is the {} in bytes? End with a line \"ANSWER: <number>\".",
              workload_text(one), mapping_text(one), of_traffic ? "traffic" : "buffer need"),
          .answer = std::to_string(of_traffic ? one.traffic_bytes : one.buffer_bytes)};
}

}  // namespace

std::vector<Question> questions(uint32_t seed, int count) {
  std::vector<Question> all;
  for (int i = 0; i < count; ++i) {
    const int difficulty = 1 + i / 3 % kDifficulties;
    CaseSource source(seed, difficulty, i);
    Question question =
        i % 3 == 0 ? comparison(source, difficulty + 1) : prediction(source, i % 3 == 1);
    question.id = fmt::format("{}-{}", seed, i);
    question.difficulty = difficulty;
    question.prompt = fmt::format("{}\n\n{}", rules(), question.prompt);
    all.push_back(std::move(question));
  }
  return all;
}

bool is_right(const Question& question, std::string_view reply) {
  constexpr std::string_view kMarker = "answer:";
  std::string given = lower_case(std::string(reply));
  if (const size_t at = given.rfind(kMarker); at != std::string::npos)
    given.erase(0, at + kMarker.size());
  given.erase(0, given.find_first_not_of(" \t\r\n*"));
  given = given.substr(0, given.find('\n'));
  std::erase_if(given, [](char c) {
    return std::string_view(" \t\r*`$,_()").find(c) != std::string_view::npos;
  });
  for (const std::string_view ending : {".", "bytes"}) {
    if (given.ends_with(ending)) given.resize(given.size() - ending.size());
  }
  return given == lower_case(question.answer);
}

void export_questions(const std::vector<Question>& all, const Path& folder) {
  std::string lines;
  for (const Question& question : all) {
    const nlohmann::ordered_json line = {{"version", 1},
                                         {"id", question.id},
                                         {"kind", question.kind},
                                         {"difficulty", question.difficulty},
                                         {"prompt", question.prompt},
                                         {"answer", question.answer},
                                         {"chance", question.chance}};
    lines += line.dump() + "\n";
  }
  const std::array<std::pair<Path, std::string_view>, 2> files = {
      {{folder / "questions.jsonl", lines}, {folder / "reward.py", kRewardSource}}};
  for (const auto& [file, text] : files) {
    if (exists(file) && read_file(file) != text)
      throw InputError("{} exists, with other contents; choose another folder",
                       quote(file.string()));
  }
  create_directories(folder);
  for (const auto& [file, text] : files) write_file(file, text);
}

}  // namespace sunward::exam
