#include "sunward/compiler/import/checkpoint_types.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "sunward/core/base/file_ending.h"

namespace sunward {
namespace {

constexpr uint64_t kMostCheckpointHeaderBytes = 100'000'000;  // The format's own limit.

/// A file starts with the length of its header, which is JSON with an entry for each tensor.
nlohmann::json checkpoint_header(const Path& file) {
  std::ifstream in(file, std::ios::binary);
  uint64_t length = 0;
  in.read(reinterpret_cast<char*>(&length), sizeof length);
  std::string text(length <= kMostCheckpointHeaderBytes ? length : 0, '\0');
  in.read(text.data(), std::ssize(text));
  return nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
}

void count_floats(const nlohmann::json& header, std::map<DType, double>& counts) {
  if (!header.is_object()) return;
  for (const nlohmann::json& tensor : header) {
    if (!tensor.contains("dtype") || !tensor["dtype"].is_string() || !tensor.contains("shape"))
      continue;
    const std::optional<DType> type = parse_dtype(lower_case(tensor["dtype"]));
    if (type != DType::f32 && type != DType::f16 && type != DType::bf16) continue;
    double count = 1;
    for (const nlohmann::json& size : tensor["shape"])
      count *= size.is_number() ? size.get<double>() : 0;
    counts[*type] += count;
  }
}

}  // namespace

std::optional<DType> checkpoint_type(const Path& folder) {
  std::map<DType, double> counts;
  std::error_code unreadable;
  for (const Path& file : std::filesystem::directory_iterator(folder, unreadable)) {
    if (ending_of(file) == ".safetensors" && std::filesystem::is_regular_file(file, unreadable))
      count_floats(checkpoint_header(file), counts);
  }
  if (counts.empty()) return std::nullopt;
  return std::ranges::max_element(counts, {}, [](const auto& own) { return own.second; })->first;
}

}  // namespace sunward
