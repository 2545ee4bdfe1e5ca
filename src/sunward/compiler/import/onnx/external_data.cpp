#include "sunward/compiler/import/onnx/external_data.h"

#include <algorithm>

#include "sunward/error.h"

namespace sunward::onnx {
namespace {

namespace fs = std::filesystem;

bool is_under(const Path& file, const Path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// In Hugging Face's cache, a snapshot's files are links to REPOSITORY/blobs/NAME. That is the file
// itself, or a link to blobs/XX/HASH beside the repository, where all repositories keep large
// files.

bool is_hashed_blob(const Path& file) {
  const std::string hash = file.filename();
  return hash.size() > 2 && hash.find_first_not_of("0123456789abcdef") == std::string::npos &&
         file.parent_path().filename() == hash.substr(0, 2) &&
         file.parent_path().parent_path().filename() == "blobs";
}

/// The `blobs` folder that has the file, or an empty path.
Path store_of(const Path& file) {
  if (is_hashed_blob(file)) return file.parent_path().parent_path();
  return file.parent_path().filename() == "blobs" ? file.parent_path() : Path();
}

/// The first `blobs` folder that a chain of links passes through, or an empty path.
Path first_store(Path link) {
  constexpr int kMostLinks = 40;  // As in Linux.
  for (int hop = 0; hop <= kMostLinks; ++hop) {
    link = fs::canonical(link.parent_path()) / link.filename();
    if (Path store = store_of(link); !store.empty()) return store;
    if (!fs::is_symlink(link)) break;
    link = link.parent_path() / fs::read_symlink(link);
  }
  return {};
}

/// Whether the link leads to a blob of the model's own repository, and no further.
bool is_blob_beside(const Path& link, const Path& model) {
  const Path store = first_store(fs::absolute(model));
  if (store.empty() || first_store(link) != store) return false;
  const Path file = fs::canonical(link);
  const Path shared = store.parent_path().parent_path() / "blobs";
  return store_of(file) == store || (is_hashed_blob(file) && store_of(file) == shared);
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
  if (!is_under(file, folder) && !is_blob_beside(folder / relative, model_)) {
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
