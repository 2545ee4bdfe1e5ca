#include "sunward/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sunward/core/base/files.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kFormat = "sunward-artifact";
constexpr size_t kLongestPrefix = 64;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_word_character(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

Json to_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = Json::array();
    for (const int64_t size : port.dims)
      shape.push_back(size == Manifest::kVaries ? Json() : Json(size));
    list.push_back({{"name", port.name}, {"type", numpy_name_of(port.type)}, {"shape", shape}});
  }
  return list;
}

std::vector<Port> to_ports(const Json& list) {
  std::vector<Port> ports;
  for (const Json& entry : list) {
    const std::string type_name = entry.at("type");
    const auto type = parse_dtype(type_name);
    if (!type) throw InputError("{} is not an element type", quote(type_name));
    Dims& dims = ports.emplace_back(Port{entry.at("name"), *type}).dims;
    for (const Json& size : entry.at("shape"))
      dims.push_back(size.is_null() ? Manifest::kVaries : size.get<int64_t>());
  }
  return ports;
}

Manifest to_manifest(const Json& json) {
  Manifest manifest{json.at("prefix"),
                    json.at("instruction_set"),
                    find_target(json.at("target").get<std::string>()),
                    json.at("threads"),
                    json.at("verified"),
                    to_ports(json.at("inputs")),
                    to_ports(json.at("outputs"))};
  check_prefix(manifest.prefix);
  for (const Json& input : json.at("inputs")) {
    manifest.example_limits.push_back(input.value("example_limit", int64_t{0}));
  }
  for (const Json& range : json.at("ranges")) {
    manifest.ranges.push_back({range.at("name"),
                               {range.at("min"), range.at("max")},
                               range.at("typical"),
                               range.at("dimensions")});
  }
  for (size_t i = 0; i < manifest.outputs.size(); ++i) {
    const Json& output = json["outputs"][i];
    if (output.contains("updates")) manifest.updates[i] = output["updates"];
  }
  for (const Json& step : json.at("steps"))
    manifest.steps.push_back({step.at("name"), step.at("file")});
  return manifest;
}

bool names_format(const Json& json) {
  return json.is_object() && json.contains("format") && json["format"] == kFormat;
}

}  // namespace

bool is_artifact(const Path& folder) {
  const Path file = folder / "manifest.json";
  std::error_code unreadable;
  return std::filesystem::is_regular_file(file, unreadable) &&
         names_format(Json::parse(read_file(file), nullptr, /*allow_exceptions=*/false));
}

Manifest read_manifest(const Path& folder) {
  const Path file = folder / "manifest.json";
  if (std::error_code unreadable; !std::filesystem::exists(file, unreadable)) {
    throw InputError("{} is not an artifact: {}; make one with `sunward optimize MODEL -o DIR`",
                     quote(folder.string()),
                     std::filesystem::exists(folder, unreadable) ? "it has no manifest.json"
                                                                 : "it does not exist");
  }
  const std::string text = read_file(file);
  try {
    const Json json = Json::parse(text);
    if (!names_format(json)) throw InputError("its \"format\" is not \"{}\"", kFormat);
    const int version = json.at("format_version");
    if (version <= Manifest::kFormatVersion) return to_manifest(json);
  } catch (const std::exception& error) {
    throw InputError("{} is damaged: {}; optimize the model again", quote(file.string()),
                     printable(error.what()));
  }
  throw InputError(
      "{} has a newer format than version {}, which this Sunward reads; upgrade Sunward",
      quote(file.string()), Manifest::kFormatVersion);
}

void write_manifest(const Path& folder, const Manifest& manifest) {
  Json json{{"format", kFormat},
            {"format_version", Manifest::kFormatVersion},
            {"sunward_version", SUNWARD_VERSION},
            {"target", name_of(manifest.target)},
            {"instruction_set", manifest.isa},
            {"threads", manifest.threads},
            {"prefix", manifest.prefix},
            {"verified", manifest.verified},
            {"inputs", to_json(manifest.inputs)},
            {"outputs", to_json(manifest.outputs)},
            {"ranges", Json::array()},
            {"steps", Json::array()}};
  for (size_t i = 0; i < manifest.example_limits.size(); ++i) {
    if (manifest.example_limits[i] > 0)
      json["inputs"][i]["example_limit"] = manifest.example_limits[i];
  }
  for (const auto& [name, range, typical, places] : manifest.ranges) {
    json["ranges"].push_back({{"name", name},
                              {"min", range.min},
                              {"max", range.max},
                              {"typical", typical},
                              {"dimensions", places}});
  }
  for (const auto& [output, input] : manifest.updates) json["outputs"][output]["updates"] = input;
  for (const auto& [name, file] : manifest.steps) {
    json["steps"].push_back({{"name", name}, {"file", file}});
  }
  write_file(folder / "manifest.json",
             json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

void check_prefix(const std::string& prefix) {
  if (prefix == prefix_from(prefix)) return;
  throw InputError(
      "the prefix {} must be a letter and then at most {} letters, digits or underscores",
      quote(prefix), kLongestPrefix - 1);
}

std::string prefix_from(const std::string& text) {
  std::string prefix = text.empty() ? "model" : text;
  if (!is_letter(prefix[0])) prefix = "model_" + prefix;
  std::ranges::replace_if(prefix, [](char c) { return !is_word_character(c); }, '_');
  return prefix.substr(0, kLongestPrefix);
}

}  // namespace sunward
