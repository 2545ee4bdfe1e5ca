#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/array.h"
#include "sunward/compiler/target/backend.h"
#include "sunward/core/base/process.h"

// Code that cannot run in a fork of this process runs in a program of its own: a GPU's driver does
// not survive a fork, and a board or an emulator has another architecture.

namespace sunward {

/// How such a program is started.
struct Site {
  /// Gets the program's path. Without one, the program runs as it is.
  std::vector<std::string> command;
  /// The command instead gets a shell script to run elsewhere, and the program on its input.
  bool is_far = false;
};

/// For `--runner`, which a shell splits into words. ssh and adb are far.
Site site_of_runner(const std::string& runner);

/// A running program. Requests are 64-bit words, and byte strings after their lengths. A reply is a
/// word for success, and a byte string: the result, or the reason for the failure.
class Remote {
 public:
  /// Throws Error, with what the site printed, if the program does not start.
  Remote(const Site& site, const Path& program);
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote();

  // These throw VerificationError if the program has died.

  void send(const Dims& words);
  void send_list(const Dims& words);  ///< As a byte string.
  void send_bytes(std::string_view bytes);
  /// Throws Error with the reason for a failure.
  std::string reply();
  Array reply_of(DType type, const Dims& dims);
  std::vector<double> reply_of_reals();
  /// Ends it. Throws VerificationError unless it, and any tool that wraps it, ends well.
  void finish();

 private:
  [[noreturn]] void throw_ended();

  Dialogue dialogue_;
};

/// Builds a program from `source`, which may include the embedded headers, and the objects. One for
/// a CPU is static, so that it needs no libraries where it runs.
Path build_program(const Path& folder, const std::string& source, std::vector<Path> objects,
                   const cpu::Toolchain& toolchain, Target target);
/// The same for one without objects, which is built once and kept in the cache.
Path cached_program(const std::string& source, const cpu::Toolchain& toolchain, Target target);

}  // namespace sunward
