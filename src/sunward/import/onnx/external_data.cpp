#include "sunward/import/onnx/external_data.h"

#include <algorithm>

#include "sunward/base/error.h"

namespace sunward::onnx {
namespace {

namespace fs = std::filesystem;

bool is_under(const Path& file, const Path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Hugging Face's cache keeps every file of a repository in one folder, and links to them all.
bool shares_blob_store(const Path& file, const Path& model) {
  const Path store = fs::canonical(model).parent_path();
  return store.filename() == "blobs" && file.parent_path() == store;
}

}  // namespace

void refuse_lfs_pointer(const MappedFile& file, const Path& path) {
  if (!file.text().starts_with("version https://git-lfs")) return;
  throw InputError("{} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
                   quote(path.string()));
}

Path ExternalData::resolve(const std::string& location) const {
  const auto outside = [&](const char* how) {
    return InputError(
        "its external data {} {}; put the file in the model's folder, under a relative name",
        quote(location), how);
  };
  const Path relative = location;
  if (location.empty() || location.find('\0') != std::string::npos)
    throw outside("is no file name");
  if (relative.is_absolute() || std::ranges::count(relative, Path("..")) > 0) {
    throw outside("is outside the model's folder");
  }
  const Path folder = fs::canonical(fs::absolute(model_).parent_path());
  std::error_code failure;
  Path file = fs::canonical(folder / relative, failure);
  if (failure) {
    throw InputError("its external data {} is missing ({}); copy that file along with the model",
                     quote((folder / relative).string()), failure.message());
  }
  if (!is_under(file, folder) && !shares_blob_store(file, model_)) {
    throw outside("is a link that leads outside the model's folder");
  }
  return file;
}

std::shared_ptr<std::byte> ExternalData::bytes(const std::string& location, int64_t offset,
                                               int64_t size) {
  if (!files_.contains(location)) {
    const MappedFile mapped = map_file(resolve(location));
    refuse_lfs_pointer(mapped, location);
    files_.emplace(location, mapped);
  }
  const MappedFile& file = files_.at(location);
  if (offset > file.size || size > file.size - offset) {
    throw InputError(
        "it needs {} bytes at offset {} of {}, which has only {}; that file is cut short, so copy "
        "or "
        "download it again",
        size, offset, quote(location), file.size);
  }
  return {file.data, file.data.get() + offset};
}

}  // namespace sunward::onnx
