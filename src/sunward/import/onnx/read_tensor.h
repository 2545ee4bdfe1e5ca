#pragma once

#include "sunward/base/array.h"
#include "sunward/import/onnx/external_data.h"

namespace sunward::onnx {

namespace proto {
class SparseTensorProto;
class TensorProto;
}  // namespace proto

/// These take the bytes out of `tensor` instead of copying them.
Array read_tensor(proto::TensorProto& tensor, ExternalData& external);
Array read_tensor(proto::SparseTensorProto& tensor, ExternalData& external);

}  // namespace sunward::onnx
