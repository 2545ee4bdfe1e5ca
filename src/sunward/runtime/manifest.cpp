#include "sunward/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sunward/core/base/files.h"
#include "sunward/core/base/seed.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kFormat = "sunward-artifact";
constexpr std::string_view kModuleFormat = "sunward-module";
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
    if (!port.values) continue;
    const auto& [range, example, total] = *port.values;
    list.back()["values"] = {
        {"min", range.min}, {"max", range.max}, {"example", name_of(example)}, {"total", total}};
  }
  return list;
}

ValueRange to_value_range(const Json& json) {
  const Range range{json.at("min"), json.at("max")};
  if (range.min > range.max || range.min < -kMaxElements || range.max > kMaxElements)
    throw InputError("an input has the range {}..{}", range.min, range.max);
  return {range, find_example(json.at("example").get<std::string>()), json.at("total")};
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
    if (entry.contains("values")) ports.back().values = to_value_range(entry["values"]);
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
  for (const Json& count : json.value("counts", Json::array()))
    manifest.counts.push_back({count.at("name"), {count.at("min"), count.at("max")}});
  for (const Json& step : json.at("steps"))
    manifest.steps.push_back({step.at("name"), step.at("file")});
  return manifest;
}

Json to_json(const Manifest& manifest) {
  Json json{{"target", name_of(manifest.target)},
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
  if (!manifest.inputs.empty() && manifest.inputs.back().name == kSeedName)
    json["inputs"].back()["seed"] = true;
  for (const auto& [name, range, typical, places] : manifest.ranges) {
    json["ranges"].push_back({{"name", name},
                              {"min", range.min},
                              {"max", range.max},
                              {"typical", typical},
                              {"dimensions", places}});
  }
  for (const auto& [name, range] : manifest.counts)
    json["counts"].push_back({{"name", name}, {"min", range.min}, {"max", range.max}});
  for (const auto& [output, input] : manifest.updates) json["outputs"][output]["updates"] = input;
  for (const auto& [name, file] : manifest.steps) {
    json["steps"].push_back({{"name", name}, {"file", file}});
  }
  return json;
}

/// A reader of version 1 would take an output's capacity for its shape.
int version_for(const std::vector<Manifest>& manifests) {
  return std::ranges::all_of(manifests, [](const Manifest& own) { return own.counts.empty(); }) ? 1
                                                                                                : 2;
}

bool names_format(const Json& json, std::string_view format) {
  return json.is_object() && json.contains("format") && json["format"] == format;
}

void write_json(const Path& folder, std::string_view format, int version, const Json& contents) {
  Json json{{"format", format}, {"format_version", version}, {"sunward_version", SUNWARD_VERSION}};
  json.update(contents);
  write_file(folder / "manifest.json",
             json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

template <class Convert>
auto read_json(const Path& folder, std::string_view format, int newest, const Convert& convert) {
  const Path file = folder / "manifest.json";
  const bool wants_module = format == kModuleFormat;
  const auto refusal = [&](std::string_view cause) {
    return InputError("{} is not {}: {}; make one with {}", quote(folder.string()),
                      wants_module ? "a module" : "an artifact", cause,
                      wants_module ? "sunward::compile" : "`sunward optimize MODEL -o DIR`");
  };
  if (std::error_code unreadable; !std::filesystem::exists(file, unreadable))
    throw refusal(std::filesystem::exists(folder, unreadable) ? "it has no manifest.json"
                                                              : "it does not exist");
  const std::string text = read_file(file);
  if (names_format(Json::parse(text, nullptr, /*allow_exceptions=*/false),
                   wants_module ? kFormat : kModuleFormat))
    throw refusal(wants_module ? "it is an artifact, for sunward::Model"
                               : "it is a module, for sunward::Module");
  try {
    const Json json = Json::parse(text);
    if (!names_format(json, format)) throw InputError("its \"format\" is not \"{}\"", format);
    const int version = json.at("format_version");
    if (version <= newest) return convert(json);
  } catch (const std::exception& error) {
    throw InputError("{} is damaged: {}; {} the model again", quote(file.string()),
                     printable(error.what()), wants_module ? "compile" : "optimize");
  }
  throw InputError(
      "{} has a newer format than version {}, which this Sunward reads; upgrade Sunward",
      quote(file.string()), newest);
}

}  // namespace

bool is_artifact(const Path& folder) {
  const Path file = folder / "manifest.json";
  if (std::error_code unreadable; !std::filesystem::is_regular_file(file, unreadable)) return false;
  const Json json = Json::parse(read_file(file), nullptr, /*allow_exceptions=*/false);
  return names_format(json, kFormat) || names_format(json, kModuleFormat);
}

Manifest read_manifest(const Path& folder) {
  return read_json(folder, kFormat, Manifest::kFormatVersion, to_manifest);
}

void write_manifest(const Path& folder, const Manifest& manifest) {
  write_json(folder, kFormat, version_for({manifest}), to_json(manifest));
}

std::vector<Manifest> read_module_manifest(const Path& folder) {
  return read_json(folder, kModuleFormat, Manifest::kFormatVersion, [](const Json& json) {
    std::vector<Manifest> entries;
    for (const Json& own : json.at("entries")) {
      Manifest& manifest = entries.emplace_back(to_manifest(own));
      manifest.entry = own.at("name");
      manifest.batch_invariant = own.value("batch_invariant", "");
    }
    if (entries.empty()) throw InputError("it has no entry");
    return entries;
  });
}

void write_module_manifest(const Path& folder, const std::vector<Manifest>& entries) {
  Json list = Json::array();
  for (const Manifest& manifest : entries) {
    Json own{{"name", manifest.entry}};
    if (!manifest.batch_invariant.empty()) own["batch_invariant"] = manifest.batch_invariant;
    own.update(to_json(manifest));
    list.push_back(own);
  }
  write_json(folder, kModuleFormat, version_for(entries), {{"entries", list}});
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
