#include "sunward/runtime/weights_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "sunward/base/hash.h"
#include "sunward/base/integers.h"

namespace sunward {
namespace {

constexpr int64_t kAlignment = 64;

std::string safetensors_name(DType type) {
  std::string name(bits_of(type) < 8 || (is_float(type) && bits_of(type) == 8) ? "u8"
                                                                               : name_of(type));
  std::ranges::transform(name, name.begin(), [](char c) { return std::toupper(c); });
  return name;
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
  layout.signature = fmt::format(R"({{"__metadata__":{{"fingerprint":"{}"}})",
                                 fingerprint(fingerprints + entries));
  std::string header = layout.signature + entries + "}";
  layout.start = round_up(8 + std::ssize(header), kAlignment);
  const uint64_t length = layout.start - 8;
  header.resize(length, ' ');
  parts[0] = {reinterpret_cast<const char*>(&length), sizeof length};
  parts[1] = header;
  write_file(file, parts);
  return layout;
}

}  // namespace sunward
