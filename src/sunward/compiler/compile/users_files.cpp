#include "sunward/compiler/compile/users_files.h"

#include <nlohmann/json.hpp>

#include "sunward/core/base/hash.h"
#include "sunward/error.h"
#include "sunward/manifest.h"

namespace sunward {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordName = "kernels/generated.json";
constexpr int kRecordVersion = 1;

/// Nothing for an artifact of version 0.1.0, or if the record is gone or damaged.
std::optional<std::map<std::string, std::string>> recorded_fingerprints(const Path& artifact) {
  try {
    const nlohmann::json record = nlohmann::json::parse(read_file(artifact / kRecordName));
    if (record.at("version") != kRecordVersion) return std::nullopt;
    return record.at("fingerprints").get<std::map<std::string, std::string>>();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

std::set<Path> kernels_in_manifest(const Path& artifact) {
  std::set<Path> kernels;
  try {
    for (const Manifest::Launch& step : read_manifest(artifact).steps)
      kernels.insert(Path("kernels") / step.file);
  } catch (const InputError&) {
    kernels.clear();  // Its kernels then stay where they are.
  }
  return kernels;
}

bool is_plain_file(const Path& path) { return fs::is_regular_file(fs::symlink_status(path)); }
bool is_plain_folder(const Path& path) { return fs::is_directory(fs::symlink_status(path)); }
bool is_taken(const Path& path) { return fs::exists(fs::symlink_status(path)); }

bool are_alike(const Path& one, const Path& other) {
  if (fs::is_symlink(one) && fs::is_symlink(other))
    return fs::read_symlink(one) == fs::read_symlink(other);
  return is_plain_file(one) && is_plain_file(other) &&
         (fs::equivalent(one, other) || map_file(one).text() == map_file(other).text());
}

/// A second link costs nothing, and keeps the file's times and whoever has it open.
void link_or_copy(const Path& from, const Path& to) {
  fs::create_directories(to.parent_path());
  std::error_code failure;
  fs::create_hard_link(from, to, failure);
  if (failure) fs::copy(from, to, fs::copy_options::copy_symlinks);
}

}  // namespace

void record_generated_files(const Path& artifact, const std::set<std::string>& written_kernels) {
  std::map<std::string, std::string> fingerprints;
  for (const Path& file : fs::recursive_directory_iterator(artifact)) {
    const bool is_written = file.extension() == ".tile" && written_kernels.contains(file.stem());
    if (is_plain_file(file) && !is_written)
      fingerprints[file.lexically_relative(artifact)] = fingerprint(map_file(file).text());
  }
  const nlohmann::json record = {{"version", kRecordVersion}, {"fingerprints", fingerprints}};
  write_file(artifact / kRecordName, record.dump(1) + "\n");
}

void UsersFiles::carry(const Path& old, const Path& fresh) {
  old_ = old;
  fresh_ = fresh;
  fingerprints_ = recorded_fingerprints(old);
  old_kernels_ = kernels_in_manifest(old);
  carry_folder({});
}

void UsersFiles::carry_folder(const Path& name) {
  // Under the old folder's name, the new artifact may have a file.
  const auto has_room = [&](const Path& own) {
    std::error_code under_a_file;
    fs::create_directories(fresh_ / own, under_a_file);
    return !under_a_file && is_plain_folder(fresh_ / own);
  };
  if (!has_room(name)) fs::create_directories(kept_place(name));
  for (const Path& entry : fs::directory_iterator(old_ / name)) {
    if (is_plain_folder(entry)) {
      carry_folder(name / entry.filename());
    } else {
      carry_file(name / entry.filename());
    }
  }
  if (!name.empty() && name != "kernels" && is_plain_folder(fresh_ / name))
    fs::permissions(fresh_ / name, fs::status(old_ / name).permissions() | fs::perms::owner_all);
}

void UsersFiles::carry_file(const Path& name) {
  const Path file = old_ / name;
  const auto time = is_plain_file(file) ? fs::last_write_time(file) : fs::file_time_type();
  const auto [seen, is_new] = seen_.try_emplace(name, time);
  if (!is_new && std::exchange(seen->second, time) == time) return;
  const Path place = fresh_ / name;
  if (is_generated(name) || are_alike(file, place)) return;
  // `sunward check` takes all of kernels/ for the artifact's own, so an old kernel cannot stay.
  const bool may_stay = !is_taken(place) && is_plain_folder(place.parent_path()) &&
                        !old_kernels_.contains(Path(name).replace_extension());
  Path target = may_stay ? place : kept_place(name);
  if (are_alike(file, target)) return;
  while (is_taken(target)) target += ".newer";
  link_or_copy(file, target);
}

bool UsersFiles::is_generated(const Path& name) const {
  if (!is_plain_file(old_ / name)) return false;
  // With no record, any text may have been edited.
  if (!fingerprints_) return name == "model.so" || name == "weights.safetensors";
  const auto recorded = fingerprints_->find(name);
  return name == kRecordName || (recorded != fingerprints_->end() &&
                                 recorded->second == fingerprint(map_file(old_ / name).text()));
}

Path UsersFiles::kept_place(const Path& name) {
  for (int number = 1; !kept_; ++number) {
    const Path folder = fmt::format("kept-{}", number);
    if (!is_taken(old_ / folder) && !is_taken(fresh_ / folder)) kept_ = folder;
  }
  return fresh_ / *kept_ / name;
}

}  // namespace sunward
