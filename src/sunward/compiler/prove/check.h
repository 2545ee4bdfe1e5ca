#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sunward/core/base/files.h"
#include "sunward/core/tile/interpreter.h"
#include "sunward/core/tile/kernel.h"

// The checker of tile kernels. docs/compiler/check.md says what it proves, and how.

namespace sunward::prove {

enum class Verdict : uint8_t { proved, refuted, unknown };
std::string_view name_of(Verdict verdict);

enum class Property : uint8_t {
  bounds,       ///< Every access is inside its buffer.
  initialised,  ///< Nothing is read before it is written.
  race,         ///< Between tasks, threads or lanes, or with a copy that is under way.
  barrier,      ///< All threads reach a collective, or none.
  written,      ///< Every element of an output.
  assertion,
};
std::string_view name_of(Property property);

/// A step at which the tile interpreter saw a property fail.
struct Counterexample {
  Property property = Property::bounds;
  int line = 0;  ///< 0 if there is none to blame.
  std::string message;
  std::optional<int64_t> thread;
  tile::Iteration iteration;  ///< Without the thread.
  std::map<std::string, int64_t> sizes;
  /// For an assertion, such as "a.depth = 3".
  std::string expected;
  std::string found;

  /// Such as "thread 3, k = 2". Empty for a fault of the whole kernel.
  std::string place() const;
  /// All of it on one line.
  std::string text(const Path& file) const;
};

/// Something that costs time.
struct Warning {
  int line = 0;
  std::string kind;  ///< "bank_conflict" or "uncoalesced".
  std::string message;
};

struct CheckResult {
  Verdict verdict = Verdict::unknown;
  std::optional<Counterexample> counterexample;  ///< If it is refuted.
  std::string reason;                            ///< Why it is unknown.
  std::vector<Warning> warnings;
  int assertions = 0;  ///< How many the kernel makes.
  double seconds = 0;
};

constexpr double kDefaultSeconds = 20;

/// Gives up after about `seconds`. Throws InputError for a kernel that no target could run.
CheckResult check_kernel(const tile::Kernel& kernel, double seconds);
/// The same, with no more than `seconds_for_replay` spent on looking for a counterexample.
CheckResult check_kernel(const tile::Kernel& kernel, double seconds, double seconds_for_replay);
/// For a user's kernel that is about to run. Throws VerificationError if it is refuted.
CheckResult check_unless_refuted(const tile::Kernel& kernel, const Path& file);

}  // namespace sunward::prove
