#pragma once

#include <map>
#include <optional>
#include <string>

#include "sunward/core/base/files.h"

namespace sunward::onnx {

/// Throws InputError if the file is the stub that Git LFS leaves in place of a large one.
void refuse_lfs_pointer(const MappedFile& file, const Path& path);

/// The files beside a model that hold its weights. Each is mapped once.
class ExternalData {
 public:
  explicit ExternalData(Path model) : model_(std::move(model)) {}

  /// `size` bytes at `offset` of the file at `location`, which the model chose and so may not lead
  /// out of its folder.
  std::shared_ptr<std::byte> bytes(const std::string& location, int64_t offset, int64_t size);

 private:
  Path resolve(const std::string& location) const;

  Path model_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace sunward::onnx
