#pragma once

#include <string_view>
#include <vector>

#include "sunward/core/base/files.h"
#include "sunward_onnx.pb.h"

namespace sunward::onnx {

struct ParsedModel {
  proto::ModelProto model;
  /// The raw_data of each initializer of the main graph, left in the file. Protobuf would copy it
  /// into small pages, which takes several times as long as all the rest of an import.
  std::vector<std::string_view> raw_weights;
};

/// Throws InputError, naming `path` and what kind of file it seems to be instead.
ParsedModel parse_model(const MappedFile& file, const Path& path);

}  // namespace sunward::onnx
