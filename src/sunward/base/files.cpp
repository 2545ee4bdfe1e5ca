#include "sunward/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>

#include "sunward/base/error.h"

namespace sunward {
namespace {

std::optional<Path> path_from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return std::filesystem::absolute(value);
}

Path state_location(const char* kind, const char* variable, const char* under_home) {
  if (auto home = path_from_environment("SUNWARD_HOME")) return *home / kind;
  if (auto chosen = path_from_environment(variable)) return *chosen / "sunward";
  if (auto home = path_from_environment("HOME")) return *home / under_home / "sunward";
  throw Error("there is no home folder to keep the {} in; set SUNWARD_HOME", kind);
}

Path state_folder(const char* kind, const char* variable, const char* under_home) {
  Path folder = state_location(kind, variable, under_home);
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) {
    throw Error("cannot make the {} folder {}: {}; set SUNWARD_HOME to a writable folder", kind,
                quote(folder.string()), failure.message());
  }
  return folder;
}

}  // namespace

std::string_view MappedFile::text() const {
  return {reinterpret_cast<const char*>(data.get()), static_cast<size_t>(size)};
}

MappedFile map_file(const Path& path) {
  const auto unreadable = [&](const char* cause) {
    return InputError("cannot read {}: {}", quote(path.string()), cause);
  };
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) throw unreadable(std::strerror(errno));
  if (S_ISDIR(status.st_mode)) throw unreadable("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw unreadable("it is not a regular file");
  const int64_t size = status.st_size;
  if (size == 0) return {};
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) throw unreadable(std::strerror(errno));
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int cause = errno;
  close(file);
  if (data == MAP_FAILED) throw unreadable(std::strerror(cause));
  return {{static_cast<std::byte*>(data), [size](std::byte* start) { munmap(start, size); }}, size};
}

std::string read_file(const Path& path) { return std::string(map_file(path).text()); }

void write_file(const Path& path, const std::vector<std::string_view>& parts) {
  const TemporaryFolder staging(std::filesystem::absolute(path).parent_path());
  const Path staged = staging.path() / "file";
  std::ofstream out(staged, std::ios::binary);
  for (const std::string_view part : parts) out.write(part.data(), std::ssize(part));
  out.close();
  if (!out || std::rename(staged.c_str(), path.c_str()) != 0) {
    throw Error("cannot write {}: {}", quote(path.string()), std::strerror(errno));
  }
}

void write_file(const Path& path, std::string_view contents) {
  write_file(path, std::vector{contents});
}

void append_to_file(const Path& path, std::string_view contents) {
  std::ofstream out(path, std::ios::binary | std::ios::app);
  out << contents << std::flush;
  if (!out) throw Error("cannot write {}: {}", quote(path.string()), std::strerror(errno));
}

TemporaryFolder::TemporaryFolder(const Path& parent) {
  std::string pattern = (parent / ".sunward-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) {
    throw Error("cannot write in {}: {}", quote(parent.string()), std::strerror(errno));
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path cache_folder() { return state_folder("cache", "XDG_CACHE_HOME", ".cache"); }

Path data_folder() { return state_folder("data", "XDG_DATA_HOME", ".local/share"); }

}  // namespace sunward
