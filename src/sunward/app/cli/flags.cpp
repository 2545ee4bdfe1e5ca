#include "sunward/app/cli/flags.h"

#include "sunward/app/api/parse_dims.h"
#include "sunward/core/base/npy.h"
#include "sunward/error.h"

namespace sunward::cli {
namespace {

constexpr size_t kNowhere = std::string::npos;

/// Names and paths may both hold an equals sign, so this prefers one that a file follows.
size_t end_of_name(const std::string& flag) {
  for (size_t at = flag.find('='); at != kNowhere; at = flag.find('=', at + 1)) {
    if (std::error_code ignored; std::filesystem::exists(flag.substr(at + 1), ignored)) return at;
  }
  return flag.find('=');
}

}  // namespace

std::map<std::string, Path> named_files(std::string_view option, std::string_view ending,
                                        const std::vector<std::string>& flags) {
  std::map<std::string, Path> files;
  for (const std::string& flag : flags) {
    const size_t equals = end_of_name(flag);
    if (equals == kNowhere)
      throw InputError("{} takes NAME=FILE{}, not {}", option, ending, quote(flag));
    if (!files.emplace(flag.substr(0, equals), flag.substr(equals + 1)).second) {
      throw InputError("{} gives {} twice; give it once", option, quote(flag.substr(0, equals)));
    }
  }
  return files;
}

std::map<std::string, Path> input_files(const std::vector<std::string>& flags) {
  return named_files("--input", ".npy", flags);
}

std::map<std::string, Array> read_inputs(const std::map<std::string, Path>& files) {
  std::map<std::string, Array> inputs;
  for (const auto& [name, file] : files) inputs.emplace(name, read_npy(file));
  return inputs;
}

ModelRequest request_from(const ModelFlags& flags) {
  return {.file = flags.file,
          .dims = parse_dims(flags.dims),
          .named_inputs = read_inputs(input_files(flags.inputs)),
          .settings = flags.settings,
          .eval = flags.eval};
}

}  // namespace sunward::cli
