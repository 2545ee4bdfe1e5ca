#include "sunward/runtime/weights_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/hash.h"
#include "sunward/core/base/integers.h"
#include "sunward/runtime/embedded/checksum.h"

namespace sunward {
namespace {

constexpr int64_t kAlignment = Checksum::kBlockBytes;
constexpr std::string_view kFirstFormatStart = R"({"__metadata__":{"fingerprint":")";

std::string safetensors_name(DType type) {
  std::string name(bits_of(type) < 8 || (is_float(type) && bits_of(type) == 8) ? "u8"
                                                                               : name_of(type));
  std::ranges::transform(name, name.begin(), [](char c) { return std::toupper(c); });
  return name;
}

/// An array of a file, whose true end may lie anywhere in the zeros of its last line.
struct PaddedArray {
  std::string_view bytes;
  std::vector<size_t> possible_sizes;
};

PaddedArray padded_array(std::string_view data, const nlohmann::json& entry) {
  const size_t start = entry.at("data_offsets").at(0);
  const size_t end = entry.at("data_offsets").at(1);
  const size_t step = size_of(parse_dtype(lower_case(entry.at("dtype"))).value());
  PaddedArray array{data.substr(start, end - start)};
  const size_t padded = array.bytes.size();
  array.possible_sizes = {padded};
  for (size_t zeros = step; zeros < std::min<size_t>(padded, kAlignment); zeros += step) {
    if (array.bytes.find_first_not_of('\0', padded - zeros) != std::string_view::npos) break;
    array.possible_sizes.push_back(padded - zeros);
  }
  std::ranges::reverse(array.possible_sizes);  // Weights seldom end in zeros of their own.
  return array;
}

/// Whether no choice of the arrays' sizes gives `wanted`. False if there are too many to try.
bool contradicts(const std::vector<PaddedArray>& arrays, std::string_view entries,
                 std::string_view wanted) {
  constexpr double kMostHashedBytes = 1 << 30;  // About a tenth of a second.
  double choices = 1;
  for (const PaddedArray& array : arrays)
    choices *= static_cast<double>(array.possible_sizes.size());
  const size_t text_bytes = (arrays.size() * wanted.size()) + entries.size();
  if (choices * static_cast<double>(std::max<size_t>(text_bytes, 4096)) > kMostHashedBytes)
    return false;
  std::map<std::pair<size_t, size_t>, std::string> known;
  const auto fingerprint_of = [&](size_t i, size_t choice) -> const std::string& {
    std::string& own = known[{i, choice}];
    if (own.empty()) own = fingerprint(arrays[i].bytes.substr(0, arrays[i].possible_sizes[choice]));
    return own;
  };
  std::string text;
  for (size_t i = 0; i < arrays.size(); ++i) text += fingerprint_of(i, 0);
  text += entries;
  // The choices count up like an odometer's wheels.
  for (std::vector<size_t> chosen(arrays.size()); fingerprint(text) != wanted;) {
    size_t i = 0;
    for (; i < arrays.size(); ++i) {
      if (arrays[i].possible_sizes.size() == 1) continue;
      chosen[i] = (chosen[i] + 1) % arrays[i].possible_sizes.size();
      text.replace(i * wanted.size(), wanted.size(), fingerprint_of(i, chosen[i]));
      if (chosen[i] != 0) break;
    }
    if (i == arrays.size()) return true;
  }
  return false;
}

}  // namespace

WeightsFile write_weights(const Path& file, const std::vector<Array>& arrays) {
  const std::string zeros(kAlignment, '\0');
  WeightsFile layout;
  std::vector<std::string_view> parts(2);  // The header's length and the header come first.
  std::string entries;
  std::string fingerprints;
  for (const Array& array : arrays) {
    const int64_t padded = round_up(array.byte_size(), kAlignment);
    entries += fmt::format(R"(,"w{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                           layout.offsets.size(), safetensors_name(array.type()),
                           padded / size_of(array.type()), layout.bytes, layout.bytes + padded);
    parts.emplace_back(reinterpret_cast<const char*>(array.data()), array.byte_size());
    fingerprints += fingerprint(parts.back());
    parts.emplace_back(zeros.data(), padded - array.byte_size());
    layout.offsets.push_back(layout.bytes);
    layout.bytes += padded;
  }
  std::string header = fmt::format(R"({{"__metadata__":{{"version":"2","fingerprint":"{}"}}{}}})",
                                   fingerprint(fingerprints + entries), entries);
  layout.start = round_up(8 + std::ssize(header), kAlignment);
  const uint64_t length = layout.start - 8;
  header.resize(length, ' ');
  parts[0] = {reinterpret_cast<const char*>(&length), sizeof length};
  parts[1] = header;
  write_file(file, parts);
  Checksum sum;
  sum.add(map_file(file).text().data(), layout.start + layout.bytes);
  layout.checksum = sum.value();
  return layout;
}

WeightsFile stream_weights(const Path& file, const std::vector<WeightSource>& sources) {
  WeightsFile layout;
  nlohmann::ordered_json entries{{"__metadata__", {{"version", "2"}}}};
  for (const WeightSource& source : sources) {
    const int64_t padded = round_up(source.elements * size_of(source.type), kAlignment);
    entries[source.name] = {{"dtype", safetensors_name(source.type)},
                            {"shape", {padded / size_of(source.type)}},
                            {"data_offsets", {layout.bytes, layout.bytes + padded}}};
    layout.offsets.push_back(layout.bytes);
    layout.bytes += padded;
  }
  std::string header = entries.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  layout.start = round_up(8 + std::ssize(header), kAlignment);
  const uint64_t length = layout.start - 8;
  header.resize(length, ' ');

  Checksum sum;
  std::string pending = std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
  const auto put = [&](std::string_view piece) {
    constexpr size_t kMost = 4 << 20;
    do {
      pending += piece.substr(0, kMost);
      piece.remove_prefix(std::min(kMost, piece.size()));
      const size_t whole = pending.size() / kAlignment * kAlignment;
      sum.add(pending.data(), whole);
      append_to_file(file, {pending.data(), whole});
      pending.erase(0, whole);
    } while (!piece.empty());
  };
  put({});
  for (const WeightSource& source : sources) {
    source.write(put);
    put(std::string(floor_mod(-std::ssize(pending), kAlignment), '\0'));
  }
  layout.checksum = sum.value();
  return layout;
}

bool is_damaged_first_format(const Path& file) {
  const MappedFile mapped = map_file(file);
  uint64_t length = 0;
  const std::string_view rest = mapped.text().substr(std::min<size_t>(mapped.size, sizeof length));
  if (!rest.starts_with(kFirstFormatStart)) return false;
  std::memcpy(&length, mapped.data.get(), sizeof length);
  try {
    const std::string_view text = rest.substr(0, length);
    const nlohmann::json header = nlohmann::json::parse(text);
    std::vector<PaddedArray> arrays;
    for (size_t i = 0; i + 1 < header.size(); ++i)
      arrays.push_back(padded_array(rest.substr(length), header.at(fmt::format("w{}", i))));
    const size_t entries = text.find('}') + 1;
    return contradicts(arrays, text.substr(entries, text.rfind('}') - entries),
                       header.at("__metadata__").at("fingerprint").get<std::string>());
  } catch (const std::exception&) {
    return true;  // The header is damaged.
  }
}

}  // namespace sunward
