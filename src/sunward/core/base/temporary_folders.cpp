#include "sunward/core/base/temporary_folders.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "sunward/core/base/descriptor.h"

namespace sunward {
namespace {

// The hidden folder holds the lock's file and, beside that, the folder that callers see.
constexpr std::string_view kHiddenPrefix = ".sunward-tmp-";
constexpr const char* kLockName = "lock";
constexpr const char* kContentsName = "files";

/// The locks of this process's folders.
class HeldLocks {
 public:
  /// Never destroyed, since folders may be static too.
  static HeldLocks& all() {
    static auto* const locks = new HeldLocks;
    return *locks;
  }

  /// The file gets its name only once it is locked. So a folder that is being made, or that lies on
  /// a file system without locks, never looks abandoned.
  void take(const Path& hidden) {
    const Path unnamed = hidden / "new-lock";
    const int file = open(unnamed.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (flock(file, LOCK_EX | LOCK_NB) == 0)
      std::rename(unnamed.c_str(), (hidden / kLockName).c_str());
    const std::scoped_lock guard(mutex_);
    files_[hidden].reset(file);
  }

  void release(const Path& hidden) {
    const std::scoped_lock guard(mutex_);
    files_.erase(hidden);
  }

 private:
  HeldLocks() {
    const auto unlock = [] { all().mutex_.unlock(); };
    pthread_atfork([] { all().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::map<Path, Descriptor> files_;
};

bool is_abandoned(const Path& hidden) {
  struct stat status{};
  if (lstat(hidden.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
    return false;
  const Descriptor lock(open((hidden / kLockName).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  return lock.get() >= 0 && flock(lock.get(), LOCK_EX | LOCK_NB) == 0;
}

/// The lock's file goes last, so that a later run finishes a removal that is cut short.
void remove_hidden(const Path& hidden) {
  std::error_code failure;
  std::filesystem::remove_all(hidden / kContentsName, failure);
  if (!failure) std::filesystem::remove_all(hidden, failure);
}

}  // namespace

TemporaryFolder::TemporaryFolder(const Path& parent) {
  remove_abandoned_folders(parent);
  const auto unwritable = [&](int cause) {
    return Error("cannot write in {}: {}", quote(parent.string()), std::strerror(cause));
  };
  std::string hidden = (parent / kHiddenPrefix).string() + "XXXXXX";
  if (mkdtemp(hidden.data()) == nullptr) throw unwritable(errno);
  HeldLocks::all().take(hidden);
  path_ = Path(hidden) / kContentsName;
  if (mkdir(path_.c_str(), S_IRWXU) == 0) return;
  const int cause = errno;
  HeldLocks::all().release(hidden);
  remove_hidden(hidden);
  throw unwritable(cause);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  HeldLocks::all().release(path_.parent_path());  // NFS cannot remove a file that is open.
  remove_hidden(path_.parent_path());
}

void remove_abandoned_folders(const Path& parent) {
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry(parent, unreadable), end;
       !unreadable && entry != end; entry.increment(unreadable)) {
    const Path& path = entry->path();
    if (path.filename().native().starts_with(kHiddenPrefix) && is_abandoned(path))
      remove_hidden(path);
  }
}

void discard_temporary_folder(const Path& path) {
  const Path aside = path.parent_path().concat("-discarded");
  std::rename(path.parent_path().c_str(), aside.c_str());
  remove_hidden(aside);
}

}  // namespace sunward
