#pragma once

#include <memory>

#include "sunward/core/base/files.h"
#include "sunward/tuning/knowledge/experience.h"

namespace SQLite {  // NOLINT(readability-identifier-naming)
class Database;
}

namespace sunward::knowledge {

/// One SQLite file, which several processes may use at once.
class Store {
 public:
  enum class Missing : uint8_t { create, refuse };

  /// Throws InputError for a file that is damaged, newer, or no store; it is left as it is.
  Store(Path file, Missing missing);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  Experience read() const;
  /// All or nothing, and on disk when it returns. Gives the number of rows that were new or
  /// changed.
  int add(const Experience& experience);
  /// The same for another store's, which never displaces ours and never ends a search.
  int adopt(Experience experience);
  void set_retracted(const std::string& note, bool is_retracted);

  const Path& file() const { return file_; }

 private:
  void migrate();
  int insert(const Experience& experience, bool displaces);

  Path file_;
  std::unique_ptr<SQLite::Database> database_;
};

/// Creates its folder.
Path default_store_file();

}  // namespace sunward::knowledge
