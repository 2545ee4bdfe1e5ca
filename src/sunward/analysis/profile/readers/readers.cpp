#include "sunward/analysis/profile/readers/readers.h"

#include <zlib.h>

#include <array>

#include "sunward/error.h"

namespace sunward::profile {
namespace {

constexpr size_t kMostTraceBytes = size_t{2} << 30;

std::string unpacked_text(const Path& file) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> stream(gzopen(file.c_str(), "rb"), gzclose);
  if (!stream) throw InputError("it cannot be opened");
  std::string text;
  std::array<char, 1 << 16> chunk{};
  for (int count = 0; (count = gzread(stream.get(), chunk.data(), chunk.size())) > 0;) {
    if (text.append(chunk.data(), count).size() > kMostTraceBytes)
      throw InputError("it is past the limit of 2 GiB; profile fewer steps");
  }
  int status = Z_OK;
  gzerror(stream.get(), &status);
  if (status != Z_OK) throw InputError("its compressed data is damaged or cut short");
  return text;
}

Recording parse_any(std::string text, std::string_view marker) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw InputError("it is UTF-16, as PowerShell writes; save it as UTF-8");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::optional<Recording> recording = parse_timeline(text, marker);
  if (!recording) recording = parse_nsight_compute(text);
  if (!recording) recording = parse_perf_stat(text);
  if (!recording) {
    throw InputError(
        "it is not a trace of PyTorch or ONNX Runtime, nor the output of `ncu --csv` or `perf "
        "stat`");
  }
  if (recording->kernels.empty()) throw InputError("it has no kernel or operator");
  return *std::move(recording);
}

}  // namespace

Recording read_trace(const Path& file, std::string_view marker) {
  const bool is_too_large = map_file(file).size > static_cast<int64_t>(kMostTraceBytes);
  try {
    if (is_too_large) throw InputError("it is past the limit of 2 GiB; profile fewer steps");
    return parse_any(unpacked_text(file), marker);
  } catch (const InputError& error) {
    throw InputError("cannot read {}: {}", quote(file.string()), error.what());
  }
}

}  // namespace sunward::profile
