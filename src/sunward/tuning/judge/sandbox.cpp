#include "sunward/tuning/judge/sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>

#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward {
namespace {

class BubblewrapCommand {
 public:
  void add(std::initializer_list<std::string> more) { words.insert(words.end(), more); }

  /// Nothing can be mounted on a link in a folder that is shown already, so its target is shown.
  void show(const Path& path) {
    std::error_code unreadable;
    const Path place = is_shown(path) ? std::filesystem::weakly_canonical(path, unreadable) : path;
    if (unreadable || is_shown(place)) return;
    add({"--ro-bind-try", place, place});
    shown_.push_back(place);
  }

  void show_system() {
    for (const char* path : {"/usr", "/bin", "/sbin", "/lib", "/lib64"}) {
      if (std::filesystem::is_symlink(path)) {
        add({"--symlink", std::filesystem::read_symlink(path), path});
        shown_.emplace_back(path);
      } else {
        show(path);
      }
    }
    for (const char* path : {"/etc/ld.so.cache", "/etc/alternatives", "/etc/OpenCL",
                             "/sys/devices/system/cpu", "/sys/devices/system/node"}) {
      show(path);
    }
    for (const char* variable : {"CUDA_HOME", "CUTLASS_DIR"}) {
      if (const char* folder = std::getenv(variable); folder != nullptr && *folder == '/')
        show(folder);
    }
  }

  void show_devices() {
    show("/sys");
    for (const Path& path : std::filesystem::directory_iterator("/dev")) {
      const std::string name = path.filename();
      if (name.starts_with("nvidia") || name == "dri" || name == "kfd")
        add({"--dev-bind", path, path});
    }
  }

  std::vector<std::string> words;

 private:
  bool is_shown(const Path& path) const {
    return std::ranges::any_of(shown_, [&](const Path& folder) {
      return (path / "").string().starts_with((folder / "").string());
    });
  }

  std::vector<Path> shown_;
};

class CallFilter {
 public:
  /// The call does nothing, and gives this error. With 0 it seems to succeed.
  void refuse(int error, int call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    require(seccomp_rule_add_array(context_.get(), SCMP_ACT_ERRNO(error), call, conditions.size(),
                                   conditions.begin()));
  }
  void write(int file) const { require(seccomp_export_bpf(context_.get(), file)); }

 private:
  static void require(int result) {
    if (result < 0) throw Error("libseccomp failed with error {}", -result);
  }

  std::unique_ptr<void, decltype(&seccomp_release)> context_{seccomp_init(SCMP_ACT_ALLOW),
                                                             seccomp_release};
};

/// The kernel ignores the upper half of an int.
scmp_arg_cmp int_argument(unsigned place, uint32_t value) {
  return {place, SCMP_CMP_MASKED_EQ, UINT32_MAX, value};
}

/// From 24.04 on, Ubuntu lets a program use a user namespace only if its AppArmor profile says so.
bool is_blocked_by_apparmor(const std::string& cause) {
  const auto says = [&](const char* words) { return cause.find(words) != std::string::npos; };
  if (int is_restricted = 0;
      std::ifstream("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") >> is_restricted)
    return is_restricted != 0 && (says("ermission") || says("not permitted"));
  // Where the setting cannot be read, these are the two ways in which it stops bubblewrap.
  return says("setting up uid map: Permission denied") ||
         says("Failed RTM_NEWADDR: Operation not permitted");
}

/// Its real path, unless that has characters that mean something in a profile.
std::string bubblewrap_for_profile() {
  std::error_code missing;
  const std::string path = std::filesystem::canonical(find_program("bwrap").value_or(""), missing);
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-+").find(c) != std::string_view::npos;
  };
  return !missing && std::ranges::all_of(path, is_plain) ? path : "/usr/bin/bwrap";
}

}  // namespace

std::string sandbox_failure(const std::string& cause) {
  if (!is_blocked_by_apparmor(cause)) {
    return "the sandbox cannot start, so the solution was not run; if you trust it, use "
           "--no-sandbox. The cause: " +
           cause;
  }
  return fmt::format(
      "the sandbox cannot start, so the solution was not run: {}\n"
      "AppArmor keeps bubblewrap from using a user namespace, as it does by default from Ubuntu "
      "24.04 on. These commands allow it, for all who run bubblewrap on this computer:\n\n"
      "sudo tee /etc/apparmor.d/sunward-bwrap <<'END'\n"
      "abi <abi/4.0>,\n"
      "profile sunward-bwrap {} flags=(unconfined) {{\n"
      "  userns,\n"
      "}}\n"
      "END\n"
      "sudo apparmor_parser --replace /etc/apparmor.d/sunward-bwrap\n\n"
      "In a container, the host's policy decides. If you trust the solution, --no-sandbox runs it "
      "unconfined.",
      cause, bubblewrap_for_profile());
}

std::vector<std::string> confined_command(const Confinement& confinement,
                                          const std::vector<std::string>& command) {
  const std::optional<Path> program = find_program("bwrap");
  if (!program) throw Error("bwrap is not on PATH; install bubblewrap");
  BubblewrapCommand line;
  line.add({*program, "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent"});
  line.add({"--seccomp", std::to_string(kFilterDescriptor), "--proc", "/proc", "--dev", "/dev"});
  for (const char* scratch : {"/tmp", "/dev/shm"})
    line.add({"--size", std::to_string(confinement.scratch_bytes), "--tmpfs", scratch});
  line.show_system();
  if (confinement.sees_devices) line.show_devices();
  for (const Path& path : confinement.readable) line.show(path);
  line.add({"--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp", "--"});
  line.words.insert(line.words.end(), command.begin(), command.end());
  return line.words;
}

void write_system_call_filter(int file, const Confinement& confinement) {
  CallFilter filter;
  // Build tools make groups for their children, and would stop if that failed.
  for (const int call : {SCMP_SYS(setsid), SCMP_SYS(setpgid)}) filter.refuse(0, call);

  // A SIGCONT that is under way when we stop the group would undo that.
  for (const int call :
       {SCMP_SYS(kill), SCMP_SYS(tkill), SCMP_SYS(rt_sigqueueinfo), SCMP_SYS(pidfd_send_signal)})
    filter.refuse(EPERM, call, {int_argument(1, SIGCONT)});
  for (const int call : {SCMP_SYS(tgkill), SCMP_SYS(rt_tgsigqueueinfo)})
    filter.refuse(EPERM, call, {int_argument(2, SIGCONT)});
  filter.refuse(EPERM, SCMP_SYS(prctl),
                {int_argument(0, PR_SET_PDEATHSIG), int_argument(1, SIGCONT)});
  filter.refuse(EPERM, SCMP_SYS(clone), {{0, SCMP_CMP_MASKED_EQ, CSIGNAL, SIGCONT}});

  // Holes in the shared file would cost the baseline page faults.
  filter.refuse(EINVAL, SCMP_SYS(madvise), {int_argument(2, MADV_REMOVE)});

  // Timers and signalling files can send SIGCONT, and queues work while their owner is stopped.
  for (const int call : {SCMP_SYS(timer_create), SCMP_SYS(mq_open), SCMP_SYS(io_uring_setup),
                         SCMP_SYS(io_setup), SCMP_SYS(userfaultfd)}) {
    filter.refuse(ENOSYS, call);
  }
  filter.refuse(EINVAL, SCMP_SYS(fcntl), {int_argument(1, F_SETSIG)});

  // Memory that no process is charged for. Drivers need files in memory.
  filter.refuse(EOPNOTSUPP, SCMP_SYS(fallocate));
  for (const int call : {SCMP_SYS(shmget), SCMP_SYS(msgget)}) filter.refuse(ENOSYS, call);
  if (!confinement.sees_devices) filter.refuse(ENOSYS, SCMP_SYS(memfd_create));

  // Ways out, and into the kernel's less guarded parts. clone3 hides its flags from a filter.
  for (const int call :
       {SCMP_SYS(clone3), SCMP_SYS(unshare), SCMP_SYS(setns), SCMP_SYS(ptrace), SCMP_SYS(bpf),
        SCMP_SYS(perf_event_open), SCMP_SYS(keyctl), SCMP_SYS(add_key), SCMP_SYS(request_key)}) {
    filter.refuse(ENOSYS, call);
  }
  filter.refuse(EPERM, SCMP_SYS(clone), {{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER}});
  filter.refuse(EAFNOSUPPORT, SCMP_SYS(socket), {int_argument(0, AF_VSOCK)});
  filter.write(file);
}

std::vector<std::string> confined_environment() {
  std::vector<std::string> kept{"HOME=/tmp", "USER=solution", "LANG=C.UTF-8"};
  for (const char* name :
       {"PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER", "CUTLASS_DIR", "TORCH_CUDA_ARCH_LIST", "SUNWARD_OPENCL_DEVICE"}) {
    if (const char* value = std::getenv(name)) kept.push_back(fmt::format("{}={}", name, value));
  }
  return kept;
}

}  // namespace sunward
