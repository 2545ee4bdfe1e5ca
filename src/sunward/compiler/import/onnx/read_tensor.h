#pragma once

#include "sunward/array.h"
#include "sunward/compiler/import/onnx/external_data.h"

namespace sunward::onnx {

namespace proto {
class SparseTensorProto;
class TensorProto;
}  // namespace proto

/// A tensor's raw_data, where parsing left that in the file.
struct RawData {
  std::string_view bytes;
  MappedFile file;
  bool stays_in_file = false;  ///< The tensor views the bytes instead of copying them.
};

/// These take the bytes out of `tensor` instead of copying them.
Array read_tensor(proto::TensorProto& tensor, ExternalData& external, const RawData& raw = {});
Array read_tensor(proto::SparseTensorProto& tensor, ExternalData& external);

}  // namespace sunward::onnx
