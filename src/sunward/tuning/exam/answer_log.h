#pragma once

#include <map>
#include <string>
#include <tuple>

#include "sunward/core/base/files.h"

namespace sunward::exam {

/// Every reply of an exam, on disk as soon as it is marked, so that an interrupted exam goes on
/// where it was.
class AnswerLog {
 public:
  using Key = std::tuple<std::string, int, int>;  ///< The item, the run and the round.
  struct Entry {
    std::string reply;
    bool is_right = false;
    bool is_complete = true;  ///< Not cut off, refused or malformed.
  };

  /// Throws InputError if the file is not a log of the exam that `identity` describes.
  AnswerLog(Path file, const std::string& identity);

  const Entry* find(const Key& key) const;
  const Entry& add(const Key& key, Entry entry);

 private:
  Path file_;
  std::map<Key, Entry> entries_;
};

}  // namespace sunward::exam
