#pragma once

#include <array>
#include <string>
#include <vector>

#include "sunward/compiler/schedule/schedule.h"

namespace sunward::knowledge {

/// Where a time was taken, from the general to the particular.
struct Place {
  std::string style;    ///< "simd" or "simt".
  std::string target;   ///< With its instruction set, such as "cpu avx512".
  std::string machine;  ///< With its threads, and whether the times are modelled.

  bool operator==(const Place&) const = default;
};

/// Why one kernel is as slow as it is.
struct State {
  Place place;
  std::string kernel;  ///< The fingerprint of its code under the default schedule.
  std::string family;
  std::string cause;
  /// Rows, columns and depth of a product. Otherwise elements written, and bytes read and
  /// operations for each.
  std::array<double, 3> shape = {1, 1, 1};
  double gap = 1;  ///< Its time over its bound; 0 without a bound.
};

enum class Outcome : uint8_t { kept, dropped, failed };

std::string_view name_of(Outcome outcome);

struct Trial {
  State state;
  std::string action;  ///< Such as "depth down".
  Schedule before;
  Schedule after;
  Outcome outcome = Outcome::dropped;
  double ratio = 1;          ///< The new time over the old one.
  double predicted = 1;      ///< What the ratio was expected to be.
  std::string detail;        ///< Why it failed, or a language model's plan.
  int64_t microseconds = 0;  ///< Since 1970.
  bool is_local = true;      ///< Not imported or shipped.

  /// The same in every store that has it.
  std::string id() const;
};

/// The best schedule known for one kernel on one machine.
struct Winner {
  std::string machine;
  std::string kernel;
  Schedule schedule;
  bool is_final = false;  ///< Tuning here ended because nothing more was worth trying.
};

/// What a critic concluded from some trials.
struct Note {
  std::string target;
  std::string family;
  std::string avoided;  ///< An action not to take, if this is a constraint.
  std::string text;
  std::string author;
  std::string evidence;  ///< The ids of the trials, with spaces between.
  std::string replaces;  ///< The id of an older note, which is void while this one stands.
  bool is_retracted = false;

  std::string id() const;
};

struct Experience {
  std::vector<Trial> trials;
  std::vector<Winner> winners;
  std::vector<Note> notes;
};

/// Those that are neither retracted nor replaced.
std::vector<Note> standing(const std::vector<Note>& notes);

/// The knobs in which `after` differs. The cut into tasks follows from the others, so it counts
/// only alone.
Schedule change_between(const Schedule& before, const Schedule& after);
/// Names that change by its directions, which is what carries over to other kernels.
std::string action_between(const Schedule& before, const Schedule& after);

int64_t microseconds_since_1970();

}  // namespace sunward::knowledge
