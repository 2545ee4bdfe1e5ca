#pragma once

#include <optional>
#include <string>

#include "sunward/core/base/files.h"

namespace sunward::suites {

/// The two times that a workload's SOL score is measured between.
struct Yardstick {
  double bound_seconds = 0;
  double seconds = 0;
  std::string baseline;  ///< Whose they are, such as "torch.compile".
  /// The plain reference's time beside those, or 0 in a file that does not have it.
  double plain_seconds = 0;
  bool is_provisional = false;  ///< Timed under load, or with too much noise.
};

/// What a later run has measured of the same workload.
struct Evidence {
  double bound_seconds = 0;
  std::optional<double> plain_seconds;  ///< If it raced the plain reference.
  bool is_quiet = false;                ///< No load was seen, and the race was conclusive.
};

/// Why a stored yardstick should be measured again, if it should. Load only ever makes a time
/// longer, so a much shorter one is evidence however noisy the run was.
std::optional<std::string> doubt_about(const Yardstick& stored, const Evidence& evidence);

/// One machine's yardsticks, as JSON. An entry stays unless it is in doubt, so that scores can be
/// compared.
class BaselineFile {
 public:
  /// An empty path stands for the machine's file in the data folder.
  BaselineFile(Path path, std::string machine);

  /// Both throw InputError if the file is damaged, newer or another machine's.
  std::optional<Yardstick> find(const std::string& key) const;
  /// Gives the entry, which is another process's if that came first, unless this one `replaces` it.
  /// `about` is for people.
  Yardstick add(const std::string& key, const std::string& about, const Yardstick& yardstick,
                bool replaces = false) const;

 private:
  Path path_;
  std::string machine_;
};

}  // namespace sunward::suites
