#include "artifact_snapshot.h"

#include <cerrno>
#include <cstring>

#include "sunward/compiler/compile/artifact.h"
#include "sunward/error.h"

namespace sunward::python {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = "weights.safetensors";

std::FILE* open_weights(const Path& folder) {
  read_manifest(folder);  // It has the best message for a folder that is no artifact.
  const Path file = folder / kWeights;
  if (std::FILE* opened = std::fopen(file.c_str(), "rbe")) return opened;
  throw InputError("cannot read the weights {}: {}; copy the whole artifact", quote(file.string()),
                   std::strerror(errno));
}

/// A model runs without its header, report and kernels' sources, so those may be missing.
std::map<Path, std::string> read_small_files(const Path& folder) {
  std::vector<Path> names{"manifest.json", "model.so", "model.h", "report.html"};
  std::error_code missing;
  for (const Path& file : fs::directory_iterator(folder / "kernels", missing)) {
    names.push_back("kernels" / file.filename());
  }
  std::map<Path, std::string> files;
  for (const Path& name : names) {
    if (fs::is_regular_file(folder / name, missing)) files[name] = read_file(folder / name);
  }
  return files;
}

}  // namespace

ArtifactSnapshot::ArtifactSnapshot(const Path& folder)
    : weights_(open_weights(folder), std::fclose),
      weights_time_(fs::last_write_time(weights_path())),
      weights_bytes_(fs::file_size(weights_path())),
      small_files_(read_small_files(folder)) {}

Path ArtifactSnapshot::weights_path() const {
  return fmt::format("/proc/self/fd/{}", fileno(weights_.get()));
}

bool ArtifactSnapshot::is_current(const Path& folder) const {
  std::error_code missing;
  return fs::equivalent(weights_path(), folder / kWeights, missing);
}

void ArtifactSnapshot::check_weights_unchanged() const {
  if (fs::last_write_time(weights_path()) == weights_time_ &&
      fs::file_size(weights_path()) == weights_bytes_) {
    return;
  }
  throw Error("cannot save the model: its {} was written over after it was loaded", kWeights);
}

void ArtifactSnapshot::save(const Path& destination) const {
  StagedArtifact staged(destination);
  fs::copy_file(weights_path(), staged.path() / kWeights);
  check_weights_unchanged();
  for (const auto& [name, contents] : small_files_) {
    fs::create_directories((staged.path() / name).parent_path());
    write_file(staged.path() / name, contents);
  }
  staged.publish();
}

}  // namespace sunward::python
