#include "sunward/app/cli/mcp_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "sunward/core/base/temporary_folders.h"

namespace sunward::cli {
namespace {

constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGHUP};

std::atomic<pid_t> supervisor = 0;

/// Safe in a signal's handler.
void end_supervisor() {
  const pid_t id = supervisor;
  if (id <= 0) return;
  kill(id, SIGTERM);
  TEMP_FAILURE_RETRY(waitpid(id, nullptr, 0));
  supervisor = 0;
}

sigset_t supervised_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int signal : kEndingSignals) sigaddset(&signals, signal);
  return signals;
}

pid_t parent_of(const Path& process) {
  std::string status;
  std::getline(std::ifstream(process / "stat"), status, '\0');
  char state = 0;
  pid_t parent = 0;
  std::istringstream(status.substr(status.rfind(')') + 1)) >> state >> parent;
  return parent;
}

/// The children of each one that dies become ours, and go in the next round.
void kill_descendants() {
  do {
    for (const Path& process : std::filesystem::directory_iterator("/proc")) {
      const pid_t id = std::atoi(process.filename().c_str());
      if (id > 0 && parent_of(process) == getpid()) kill(id, SIGKILL);
    }
  } while (wait(nullptr) > 0);
}

[[noreturn]] void become_command(std::vector<std::string> words) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : kEndingSignals) std::signal(signal, SIG_DFL);
  const sigset_t signals = supervised_signals();
  sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execv(arguments[0], arguments.data());
  std::perror("sunward: cannot start the tool");
  _exit(EXIT_FAILURE);
}

/// Returns when the command has ended, or we are told to end it.
void wait_for_command(pid_t command) {
  const sigset_t signals = supervised_signals();
  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGCHLD;) {
    for (pid_t ended = 0; (ended = waitpid(-1, nullptr, WNOHANG)) > 0;) {
      if (ended == command) return;
    }
  }
}

void clear_up_after(const ToolCommand& command) {
  std::error_code ignored;
  remove_abandoned_folders(std::filesystem::temp_directory_path(ignored));
  if (!command.output.empty())
    remove_abandoned_folders(std::filesystem::absolute(command.output / "..").lexically_normal());
}

[[noreturn]] void supervise(const ToolCommand& command, pid_t server) noexcept {
  setsid();  // A signal to the server's whole group must leave us to clear up.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != server) _exit(EXIT_FAILURE);
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t id = fork();
  if (id == 0) become_command(command.words);
  if (id < 0) std::perror("sunward: cannot start the tool");
  if (id > 0) wait_for_command(id);
  kill_descendants();
  clear_up_after(command);
  _exit(EXIT_SUCCESS);
}

int appended_memory_file() {
  const int file = checked(memfd_create("sunward", MFD_CLOEXEC), "make a file in memory");
  fcntl(file, F_SETFL, O_APPEND);
  return file;
}

std::string text_of_file(const Descriptor& file) {
  return read_file(fmt::format("/proc/self/fd/{}", file.get()));
}

}  // namespace

ToolProcess::ToolProcess(const ToolCommand& command)
    : printed_(appended_memory_file()), messages_(appended_memory_file()) {
  // Nothing is sent through this pipe: it closes with the supervisor.
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  end_.reset(ends[0]);
  const Descriptor held_by_supervisor(ends[1]);

  const sigset_t signals = supervised_signals();
  sigset_t before;
  sigprocmask(SIG_BLOCK, &signals, &before);
  const pid_t server = getpid();
  const pid_t id = fork();
  if (id == 0) {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(printed_.get(), STDOUT_FILENO);
    dup2(messages_.get(), STDERR_FILENO);
    supervise(command, server);
  }
  supervisor = id;
  sigprocmask(SIG_SETMASK, &before, nullptr);
  checked(id, "start a child process");
}

ToolProcess::~ToolProcess() { end_supervisor(); }

std::string ToolProcess::printed() const { return text_of_file(printed_); }

std::string ToolProcess::messages() const { return text_of_file(messages_); }

void end_tools_on_signals() {
  const auto leave = [](int signal) {
    end_supervisor();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  };
  for (const int signal : kEndingSignals) std::signal(signal, leave);
}

}  // namespace sunward::cli
