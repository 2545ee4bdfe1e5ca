#include "sunward/app/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "sunward/analysis/measure/timing.h"
#include "sunward/app/report/layout.h"
#include "sunward/error.h"

namespace sunward::cli {
namespace {

/// What returns to the start of the line and erases it; nothing if standard error is a log.
std::string_view eraser() {
  const char* terminal = std::getenv("TERM");
  const bool capable = terminal != nullptr && std::string_view(terminal) != "dumb";
  return capable && isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";
}

size_t terminal_width() {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? size.ws_col : 80;
}

/// A failure here has nowhere to be reported.
void write_to_stderr(std::string_view text) {
  const std::string whole = fmt::format("{}{}", eraser(), text);
  std::fwrite(whole.data(), 1, whole.size(), stderr);
}

/// Messages quote users' names already, and escaping them twice would double their backslashes.
std::string one_line(std::string_view text) {
  const bool plain = std::ranges::none_of(text, [](unsigned char c) { return c < ' '; });
  return plain ? std::string(text) : printable(text);
}

}  // namespace

void print_result(std::string_view text) {
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (written || errno == EPIPE) return;
  throw Error("cannot write to standard output: {}", std::strerror(errno));
}

void print_message(std::string_view text) { write_to_stderr(fmt::format("sunward: {}\n", text)); }

Progress::Progress() : start_(now()) {}

Progress::~Progress() { write_to_stderr(""); }

void Progress::show(std::string_view text) const {
  const std::string line = fmt::format("[{:5.1f} s] {}", now() - start_, one_line(text));
  // A line that wraps could not be erased.
  write_to_stderr(eraser().empty() ? line + "\n" : shortened(line, terminal_width() - 1));
}

}  // namespace sunward::cli
