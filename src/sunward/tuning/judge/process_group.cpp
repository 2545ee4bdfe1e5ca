#include "sunward/tuning/judge/process_group.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <fstream>
#include <sstream>

#include "sunward/core/base/descriptor.h"
#include "sunward/core/base/process.h"

namespace sunward {
namespace {

std::vector<std::string> environment_of(const Invocation& invocation) {
  std::vector<std::string> all;
  if (invocation.sandbox) all = confined_environment();
  for (char** entry = environ; !invocation.sandbox && *entry != nullptr; ++entry)
    all.emplace_back(*entry);
  for (const auto& [name, value] : invocation.variables) {
    const std::string start = name + "=";
    std::erase_if(all, [&](const std::string& entry) { return entry.starts_with(start); });
    all.push_back(start + value);
  }
  return all;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

/// Makes `files` the first descriptors, and closes all others.
void keep_only(std::array<int, kFilterDescriptor + 1> files) {
  constexpr int kFirstUnused = kFilterDescriptor + 1;
  for (int& file : files) file = file < 0 ? -1 : fcntl(file, F_DUPFD, kFirstUnused);
  for (int place = 0; place < kFirstUnused; ++place) {
    if (dup2(files[place], place) < 0) close(place);
  }
  closefrom(kFirstUnused);
}

void limit_confined_program(int64_t file_bytes) {
  const rlimit largest_file{static_cast<rlim_t>(file_bytes), static_cast<rlim_t>(file_bytes)};
  setrlimit(RLIMIT_FSIZE, &largest_file);
  // If memory runs out before we notice, the kernel should pick it and not us.
  const int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  std::ignore = write(score, "1000", 4);
}

void reset_signals() {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGPIPE, SIG_DFL);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
}

void add_process(const Path& folder, ProcessGroup::Usage& usage) {
  // The fields of proc(5) after the name, which may hold anything.
  constexpr int kFirst = 3, kThreads = 20, kResidentPages = 24;
  std::string text;
  std::getline(std::ifstream(folder / "stat"), text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  std::string field;
  for (int place = kFirst; place <= kResidentPages && fields >> field; ++place) {
    if (place == kThreads) usage.threads += std::stoll(field);
    if (place == kResidentPages) usage.resident_bytes += std::stoll(field) * getpagesize();
  }
  ++usage.processes;
}

}  // namespace

ProcessGroup::ProcessGroup(const Invocation& invocation, const Files& files) {
  std::vector<std::string> command = invocation.command;
  const std::optional<Path> program = find_program(command.at(0));
  if (!program) throw Error("cannot start {}: there is no such program", quote(command[0]));
  command[0] = *program;
  Descriptor filter;
  if (invocation.sandbox) {
    command = confined_command(*invocation.sandbox, command);
    filter.reset(checked(memfd_create("filter", MFD_CLOEXEC), "make a file in memory"));
    write_system_call_filter(filter.get(), *invocation.sandbox);
    lseek(filter.get(), 0, SEEK_SET);
  }
  std::vector<std::string> environment = environment_of(invocation);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> variables = pointers_to(environment);

  const pid_t parent = getpid();
  id_ = checked(fork(), "start a child process");
  if (id_ != 0) return;
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  reset_signals();
  if (invocation.sandbox) limit_confined_program(invocation.sandbox->scratch_bytes);
  keep_only({files.stream, files.stream, files.log, files.shared, filter.get()});
  if (getppid() == parent) execve(arguments[0], arguments.data(), variables.data());
  _exit(127);
}

void ProcessGroup::freeze() const {
  if (!status_) kill(-id_, SIGSTOP);
}

void ProcessGroup::thaw() const {
  if (!status_) kill(-id_, SIGCONT);
}

ProcessGroup::Usage ProcessGroup::usage() const {
  Usage usage;
  for (const Path& folder : std::filesystem::directory_iterator("/proc")) {
    const pid_t id = std::atoi(folder.filename().c_str());
    if (id > 0 && getpgid(id) == id_) add_process(folder, usage);
  }
  return usage;
}

bool ProcessGroup::has_ended() const {
  siginfo_t info{};
  return status_ || waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid != 0;
}

int ProcessGroup::end() {
  if (status_) return *status_;
  kill(-id_, SIGKILL);
  kill(id_, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(id_, &status, 0));
  status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return *status_;
}

}  // namespace sunward
