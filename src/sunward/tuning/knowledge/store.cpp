#include "sunward/tuning/knowledge/store.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <sqlite3.h>

#include <cmath>

#include "sunward/error.h"

namespace sunward::knowledge {
namespace {

constexpr int kApplicationId = 0x53574B42;  // "SWKB"
constexpr int kPatienceMilliseconds = 30'000;

/// Step i takes a store from version i to the next. Add steps; never change one.
constexpr std::array kMigrations = {R"(
  CREATE TABLE trials (
    id TEXT PRIMARY KEY, style TEXT NOT NULL, target TEXT NOT NULL, machine TEXT NOT NULL,
    kernel TEXT NOT NULL, family TEXT NOT NULL, cause TEXT NOT NULL,
    shape0 REAL NOT NULL, shape1 REAL NOT NULL, shape2 REAL NOT NULL, gap REAL NOT NULL,
    action TEXT NOT NULL, before TEXT NOT NULL, after TEXT NOT NULL, outcome TEXT NOT NULL,
    ratio REAL NOT NULL, predicted REAL NOT NULL, detail TEXT NOT NULL,
    microseconds INTEGER NOT NULL, is_local INTEGER NOT NULL) STRICT;
  CREATE TABLE winners (
    machine TEXT, kernel TEXT, schedule TEXT NOT NULL, is_final INTEGER NOT NULL,
    PRIMARY KEY (machine, kernel)) STRICT;
  CREATE TABLE notes (
    id TEXT PRIMARY KEY, target TEXT NOT NULL, family TEXT NOT NULL, avoided TEXT NOT NULL,
    text TEXT NOT NULL, author TEXT NOT NULL, evidence TEXT NOT NULL, replaces TEXT NOT NULL,
    is_retracted INTEGER NOT NULL) STRICT;)"};

[[noreturn]] void refuse_damage(const Path& file, std::string_view cause) {
  throw InputError("{} is damaged or is no knowledge store ({}); it was left as it is",
                   quote(file.string()), printable(cause));
}

/// Gives SQLite's errors the file's name.
template <typename Action>
auto using_file(const Path& file, const Action& action) {
  try {
    return action();
  } catch (const SQLite::Exception& error) {
    const int code = error.getErrorCode();
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
      refuse_damage(file, error.what());
    throw Error("cannot use the knowledge store {}: {}", quote(file.string()), error.what());
  }
}

/// Reads the columns of one row, and refuses values that we would not have written.
class Row {
 public:
  Row(const Path& file, const SQLite::Statement& statement) : file_(file), statement_(statement) {}

  std::string text(const char* column) const { return statement_.getColumn(column).getString(); }
  int64_t integer(const char* column) const { return statement_.getColumn(column).getInt64(); }

  double number(const char* column, double least = 1e-30) const {
    const double value = statement_.getColumn(column).getDouble();
    if (!std::isfinite(value) || value < least) refuse(column);
    return value;
  }

  Schedule schedule(const char* column) const {
    const std::optional<Schedule> parsed = parse_schedule(text(column));
    if (!parsed) refuse(column);
    return *parsed;
  }

  Outcome outcome() const {
    for (const Outcome outcome : {Outcome::kept, Outcome::dropped, Outcome::failed}) {
      if (name_of(outcome) == text("outcome")) return outcome;
    }
    refuse("outcome");
  }

 private:
  [[noreturn]] void refuse(const char* column) const {
    refuse_damage(file_,
                  fmt::format("a row's {} is {}", column, quote(text(column).substr(0, 60))));
  }

  const Path& file_;
  const SQLite::Statement& statement_;
};

Trial trial_in(const Row& row) {
  return {.state = {{row.text("style"), row.text("target"), row.text("machine")},
                    row.text("kernel"),
                    row.text("family"),
                    row.text("cause"),
                    {row.number("shape0"), row.number("shape1"), row.number("shape2")},
                    row.number("gap", 0)},
          .action = row.text("action"),
          .before = row.schedule("before"),
          .after = row.schedule("after"),
          .outcome = row.outcome(),
          .ratio = row.number("ratio"),
          .predicted = row.number("predicted"),
          .detail = row.text("detail"),
          .microseconds = row.integer("microseconds"),
          .is_local = row.integer("is_local") != 0};
}

template <typename... Values>
int insert_row(SQLite::Database& database, std::string_view how, const Values&... values) {
  std::string sql = fmt::format("INSERT OR {} VALUES (?", how);
  for (size_t i = 1; i < sizeof...(values); ++i) sql += ",?";
  SQLite::Statement statement(database, sql + ")");
  int place = 0;
  (statement.bind(++place, values), ...);
  return statement.exec();
}

}  // namespace

Store::Store(Path file, Missing missing) : file_(std::move(file)) {
  if (missing == Missing::refuse && !exists(file_))
    throw InputError("there is no knowledge store {}", quote(file_.string()));
  if (is_directory(file_))
    throw InputError("{} is a folder; a knowledge store is one file", quote(file_.string()));
  using_file(file_, [&] {
    // An absolute path is never taken for ":memory:" or a URI.
    database_ = std::make_unique<SQLite::Database>(absolute(file_).string(),
                                                   SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE,
                                                   kPatienceMilliseconds);
    database_->exec("PRAGMA trusted_schema = OFF; PRAGMA synchronous = FULL");
    const std::string verdict = database_->execAndGet("PRAGMA quick_check(1)").getString();
    if (verdict != "ok") refuse_damage(file_, verdict);
    migrate();
  });
}

Store::~Store() = default;

void Store::migrate() {
  const auto number = [&](const char* sql) { return database_->execAndGet(sql).getInt(); };
  const auto is_ours = [&] { return number("PRAGMA application_id") == kApplicationId; };
  if (is_ours() && number("PRAGMA user_version") == std::ssize(kMigrations)) return;
  SQLite::Transaction transaction(*database_, SQLite::TransactionBehavior::IMMEDIATE);
  const int version = number("PRAGMA user_version");
  if (version < 0 ||
      (!is_ours() && (version > 0 || number("SELECT count(*) FROM sqlite_schema") > 0)))
    refuse_damage(file_, "it is another program's database");
  if (version > std::ssize(kMigrations)) {
    throw InputError(
        "{} is a knowledge store of version {}, and this Sunward reads up to {}; upgrade it",
        quote(file_.string()), version, kMigrations.size());
  }
  for (size_t step = version; step < kMigrations.size(); ++step)
    database_->exec(kMigrations.at(step));
  database_->exec(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                              kApplicationId, kMigrations.size()));
  transaction.commit();
}

Experience Store::read() const {
  Experience all;
  const auto each_row = [&](const char* sql, const auto& take) {
    SQLite::Statement statement(*database_, sql);
    while (statement.executeStep()) take(Row(file_, statement));
  };
  using_file(file_, [&] {
    const SQLite::Transaction snapshot(*database_);
    each_row("SELECT * FROM trials ORDER BY microseconds, id",
             [&](const Row& row) { all.trials.push_back(trial_in(row)); });
    each_row("SELECT * FROM winners", [&](const Row& row) {
      all.winners.push_back({row.text("machine"), row.text("kernel"), row.schedule("schedule"),
                             row.integer("is_final") != 0});
    });
    each_row("SELECT * FROM notes ORDER BY rowid", [&](const Row& row) {
      all.notes.push_back({row.text("target"), row.text("family"), row.text("avoided"),
                           row.text("text"), row.text("author"), row.text("evidence"),
                           row.text("replaces"), row.integer("is_retracted") != 0});
    });
  });
  return all;
}

int Store::add(const Experience& experience) { return insert(experience, /*displaces=*/true); }

int Store::adopt(Experience experience) {
  for (Trial& trial : experience.trials) trial.is_local = false;
  for (Winner& winner : experience.winners) winner.is_final = false;
  return insert(experience, /*displaces=*/false);
}

int Store::insert(const Experience& experience, bool displaces) {
  return using_file(file_, [&] {
    SQLite::Transaction transaction(*database_, SQLite::TransactionBehavior::IMMEDIATE);
    int rows = 0;
    for (const Trial& trial : experience.trials) {
      const State& state = trial.state;
      rows += insert_row(*database_, "IGNORE INTO trials", trial.id(), state.place.style,
                         state.place.target, state.place.machine, state.kernel, state.family,
                         state.cause, state.shape[0], state.shape[1], state.shape[2], state.gap,
                         trial.action, trial.before.text(), trial.after.text(),
                         std::string(name_of(trial.outcome)), trial.ratio, trial.predicted,
                         trial.detail, trial.microseconds, int{trial.is_local});
    }
    for (const Winner& winner : experience.winners) {
      rows +=
          insert_row(*database_, displaces ? "REPLACE INTO winners" : "IGNORE INTO winners",
                     winner.machine, winner.kernel, winner.schedule.text(), int{winner.is_final});
    }
    for (const Note& note : experience.notes) {
      rows += insert_row(*database_, "IGNORE INTO notes", note.id(), note.target, note.family,
                         note.avoided, note.text, note.author, note.evidence, note.replaces,
                         int{note.is_retracted});
    }
    transaction.commit();
    return rows;
  });
}

void Store::set_retracted(const std::string& note, bool is_retracted) {
  using_file(file_, [&] {
    SQLite::Statement statement(*database_,
                                "UPDATE notes SET is_retracted = ? WHERE id = lower(?)");
    statement.bind(1, int{is_retracted});
    statement.bind(2, note);
    if (statement.exec() == 0)
      throw InputError("there is no note {}; `sunward knowledge` lists them", quote(note));
  });
}

Path default_store_file() { return data_folder() / "knowledge.sqlite"; }

}  // namespace sunward::knowledge
