#include "sunward/compiler/import/onnx/parse.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <climits>
#include <functional>

#include "sunward/compiler/import/onnx/external_data.h"
#include "sunward/compiler/import/onnx/model.h"
#include "sunward/error.h"

namespace sunward::onnx {
namespace {

using google::protobuf::MessageLite;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

CodedInputStream stream_of(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

bool merge(std::string_view bytes, MessageLite& message) {
  CodedInputStream stream = stream_of(bytes);
  return message.MergeFromCodedStream(&stream);
}

/// Parses `bytes` into `message`, except that each value of one field goes to `take` unparsed.
bool merge_except(std::string_view bytes, MessageLite& message, int field,
                  const std::function<bool(std::string_view)>& take) {
  const uint32_t wanted = WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  CodedInputStream stream = stream_of(bytes);
  int merged = 0;
  for (int start = 0; start < std::ssize(bytes); start = stream.CurrentPosition()) {
    const uint32_t tag = stream.ReadTag();
    if (tag != wanted) {
      if (!WireFormatLite::SkipField(&stream, tag)) return false;
      continue;
    }
    int size = 0;
    if (!stream.ReadVarintSizeAsInt(&size) || !stream.Skip(size)) return false;
    const int end = stream.CurrentPosition();
    if (!merge(bytes.substr(merged, start - merged), message)) return false;
    if (!take(bytes.substr(end - size, size))) return false;
    merged = end;
  }
  return merge(bytes.substr(merged), message);
}

bool parse_bytes(std::string_view bytes, ParsedModel& parsed) {
  const auto take_raw_data = [&](std::string_view raw) {
    parsed.raw_weights.back() = raw;
    return true;
  };
  const auto take_initializer = [&](std::string_view tensor) {
    parsed.raw_weights.emplace_back();
    return merge_except(tensor, *parsed.model.mutable_graph()->add_initializer(),
                        proto::TensorProto::kRawDataFieldNumber, take_raw_data);
  };
  const auto take_graph = [&](std::string_view graph) {
    return merge_except(graph, *parsed.model.mutable_graph(),
                        proto::GraphProto::kInitializerFieldNumber, take_initializer);
  };
  return merge_except(bytes, parsed.model, proto::ModelProto::kGraphFieldNumber, take_graph);
}

[[noreturn]] void refuse_unparsed(const MappedFile& file, const Path& path) {
  const std::string name = quote(path.string());
  const std::string_view text = file.text();
  if (text.starts_with("PK\3\4") || text.starts_with('\x80')) {
    throw InputError(
        "{} is not an ONNX model but a zip or pickle file; if it is a PyTorch "
        "checkpoint, export the model with torch.onnx.export",
        name);
  }
  // Writers put the one-byte field ir_version first.
  if (text.starts_with('\x08')) {
    throw InputError(
        "{} starts like an ONNX model, but is truncated or damaged, or nests past the "
        "limit of {} levels; download or export it again",
        name, kMaxNesting);
  }
  throw InputError("{} is not an ONNX model; give the binary .onnx file that an exporter wrote",
                   name);
}

}  // namespace

ParsedModel parse_model(const MappedFile& file, const Path& path) {
  if (file.size == 0) {
    throw InputError("{} is empty; download or export the model again", quote(path.string()));
  }
  if (file.size > INT_MAX) {
    throw InputError("{} is past ONNX's limit of 2 GiB; save its weights as external data",
                     quote(path.string()));
  }
  refuse_lfs_pointer(file, path);
  ParsedModel parsed;
  // The opsets come after the graph, so a file that was cut between fields lacks them.
  if (!parse_bytes(file.text(), parsed) || !parsed.model.has_graph() ||
      parsed.model.opset_import().empty()) {
    refuse_unparsed(file, path);
  }
  return parsed;
}

}  // namespace sunward::onnx
