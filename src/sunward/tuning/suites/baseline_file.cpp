#include "sunward/tuning/suites/baseline_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sunward/core/base/descriptor.h"
#include "sunward/core/base/hash.h"
#include "sunward/tuning/suites/problem.h"

namespace sunward::suites {
namespace {

constexpr const char* kBaselinesFormat = "sunward-baselines";
constexpr int kBaselinesVersion = 1;

Yardstick yardstick_in(const Json& entry) {
  return {entry.at("bound_seconds"), entry.at("seconds"), entry.at("baseline"),
          entry.value("plain_seconds", 0.0), entry.value("provisional", false)};
}

Json read_baselines(const Path& path, const std::string& machine) {
  if (!std::filesystem::exists(path)) {
    return {{"format", kBaselinesFormat},
            {"format_version", kBaselinesVersion},
            {"machine", machine},
            {"entries", Json::object()}};
  }
  const std::string name = quote(path.string());
  try {
    Json json = Json::parse(read_file(path));
    if (json.at("format") != kBaselinesFormat)
      throw InputError("{} is not a file of baselines", name);
    if (json.at("format_version").get<int>() > kBaselinesVersion)
      throw InputError("{} has a newer format; upgrade Sunward", name);
    if (json.at("machine") != machine) {
      throw InputError("{} is for {}, and this is {}; name another with --baselines", name,
                       quote(json.at("machine").get<std::string>()), quote(machine));
    }
    for (const Json& entry : json.at("entries")) yardstick_in(entry);
    return json;
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged; repair or remove it: {}", name, printable(error.what()));
  }
}

/// Where the home cannot be written, they are kept in the cache, and start from the home's.
Path own_baselines(const std::string& name) {
  Path in_home;
  try {
    in_home = data_folder() / name;
  } catch (const Error&) {
    return cache_folder() / name;  // There is no home.
  }
  if (access(in_home.parent_path().c_str(), W_OK) == 0) return in_home;
  Path spare = cache_folder() / name;
  if (access(in_home.c_str(), R_OK) == 0 && !std::filesystem::exists(spare))
    write_file(spare, read_file(in_home));
  return spare;
}

}  // namespace

std::optional<std::string> doubt_about(const Yardstick& stored, const Evidence& evidence) {
  // A shared machine's speed drifts by a third without any load of ours.
  const double drift = evidence.is_quiet ? 1.35 : 1.7;
  const double plain = std::max(stored.plain_seconds, stored.seconds);
  if (evidence.plain_seconds && plain > drift * *evidence.plain_seconds) {
    return fmt::format("the reference now takes {:.3g} s, and took {:.3g} s then",
                       *evidence.plain_seconds, plain);
  }
  if (stored.bound_seconds > drift * evidence.bound_seconds) {
    return fmt::format("the bound is now {:.3g} s, and was {:.3g} s then", evidence.bound_seconds,
                       stored.bound_seconds);
  }
  if (stored.is_provisional && evidence.is_quiet) return "it was timed on a busy or noisy machine";
  return std::nullopt;
}

BaselineFile::BaselineFile(Path path, std::string machine)
    : path_(std::move(path)), machine_(std::move(machine)) {
  if (path_.empty())
    path_ = own_baselines(fmt::format("baselines-{}.json", fingerprint(machine_).substr(0, 12)));
  read_baselines(path_, machine_);
}

std::optional<Yardstick> BaselineFile::find(const std::string& key) const {
  const Json entries = read_baselines(path_, machine_).at("entries");
  return entries.contains(key) ? std::optional(yardstick_in(entries.at(key))) : std::nullopt;
}

Yardstick BaselineFile::add(const std::string& key, const std::string& about,
                            const Yardstick& yardstick, bool replaces) const {
  // The file itself is replaced, so the lock is on its folder.
  const Path folder = std::filesystem::absolute(path_).parent_path();
  const Descriptor lock(
      checked(open(folder.c_str(), O_RDONLY | O_CLOEXEC), "open the baselines' folder"));
  flock(lock.get(), LOCK_EX);
  Json json = read_baselines(path_, machine_);
  if (replaces) json["entries"].erase(key);
  json["entries"].emplace(key, Json{{"about", about},
                                    {"bound_seconds", yardstick.bound_seconds},
                                    {"seconds", yardstick.seconds},
                                    {"baseline", yardstick.baseline},
                                    {"plain_seconds", yardstick.plain_seconds},
                                    {"provisional", yardstick.is_provisional}});
  write_file(path_, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  return yardstick_in(json["entries"][key]);
}

}  // namespace sunward::suites
