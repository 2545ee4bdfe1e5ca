#include "sunward/cli/decoder_file.h"

#include <algorithm>
#include <cctype>

#include "sunward/base/file_ending.h"
#include "sunward/cli/trace_file.h"

namespace sunward::cli {
namespace {

bool is_there(const Path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

bool is_hub_name(const Path& model) {
  const std::string name = model;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  const std::string ending = ending_of(model);
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_plain) &&
         model.has_filename() && !is_there(model.parent_path()) && ending != ".onnx" &&
         ending != ".graph" && ending != ".gemm" && ending != ".json" && !is_for_python(model);
}

}  // namespace

bool is_decoder(const Path& model) {
  return ending_of(model) == ".json" || is_hub_name(model) ||
         (is_there(model / "config.json") && !is_for_python(model));
}

DecoderConfig load_decoder_config(const Path& model) {
  if (!is_hub_name(model))
    return read_decoder_config(is_there(model / "config.json") ? model / "config.json" : model);
  const TemporaryFolder folder;
  run_python_module("sunward._hub", folder.path(), {"--", model}, "fetch the configuration");
  return read_decoder_config(folder.path() / "config.json");
}

}  // namespace sunward::cli
