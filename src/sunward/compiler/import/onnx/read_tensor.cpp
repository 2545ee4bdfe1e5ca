#include "sunward/compiler/import/onnx/read_tensor.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "sunward/compiler/import/onnx/model.h"
#include "sunward/error.h"
#include "sunward_onnx.pb.h"

namespace sunward::onnx {
namespace {

using proto::TensorProto;

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian bytes");

/// A sparse tensor is stored dense, so a few bytes of a file could otherwise claim any memory.
constexpr int64_t kMaxSparseElements = int64_t{1} << 28;

void expect_amount(int64_t found, int64_t needed, const char* unit, DType type, const Dims& dims) {
  if (found == needed) return;
  throw InputError("it has {} {}, but {} takes {}; export the model again", found, unit,
                   describe(type, dims), needed);
}

Array copy_of(DType type, const Dims& dims, const void* data) {
  Array copy(type, dims);
  if (copy.size() > 0) std::memcpy(copy.data(), data, copy.byte_size());
  if (type == DType::boolean) {
    for (std::byte& byte : copy.bytes()) byte = std::min(byte, std::byte{1});
  }
  return copy;
}

/// A view of `data` where that is aligned and needs no repair, else a copy.
Array from_bytes(DType type, const Dims& dims, const std::shared_ptr<std::byte>& data) {
  const bool aligned = reinterpret_cast<uintptr_t>(data.get()) % size_of(type) == 0;
  const bool usable = aligned && type != DType::boolean && element_count(dims) > 0;
  return usable ? Array(type, dims, data) : copy_of(type, dims, data.get());
}

/// Values narrower than their field are in its low bytes; for 16-bit floats, as their bits.
template <class Field>
Array from_field(DType type, const Dims& dims, const Field& field) {
  expect_amount(field.size(), element_count(dims), "values", type, dims);
  const int64_t width = size_of(type);
  const std::shared_ptr<std::byte> data = allocate(field.size() * width);
  for (int i = 0; i < field.size(); ++i) std::memcpy(data.get() + (i * width), &field[i], width);
  return from_bytes(type, dims, data);
}

Array from_typed_fields(const TensorProto& tensor, DType type, const Dims& dims) {
  switch (type) {
    case DType::f32: return from_field(type, dims, tensor.float_data());
    case DType::f64: return from_field(type, dims, tensor.double_data());
    case DType::i64: return from_field(type, dims, tensor.int64_data());
    case DType::u32:
    case DType::u64: return from_field(type, dims, tensor.uint64_data());
    default: return from_field(type, dims, tensor.int32_data());
  }
}

int64_t byte_count(const std::string& text) {
  int64_t count = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (failure != std::errc() || end != text.data() + text.size() || count < 0) {
    throw InputError("its external data has {} for a byte count; export the model again",
                     quote(text));
  }
  return count;
}

Array from_external(const TensorProto& tensor, DType type, const Dims& dims,
                    ExternalData& external) {
  const int64_t size = element_count(dims) * size_of(type);
  std::string location;
  int64_t offset = 0;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = byte_count(entry.value());
    if (entry.key() == "length")
      expect_amount(byte_count(entry.value()), size, "bytes", type, dims);
  }
  return from_bytes(type, dims, external.bytes(location, offset, size));
}

Array read_stored(TensorProto& tensor, DType type, const Dims& dims, ExternalData& external,
                  const RawData& raw) {
  if (tensor.has_segment()) throw InputError("it is stored in segments; export it whole");
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    return from_external(tensor, type, dims, external);
  }
  const std::shared_ptr<std::string> owned(tensor.release_raw_data());
  const std::string_view bytes = owned ? *owned : raw.bytes;
  if (bytes.empty()) return from_typed_fields(tensor, type, dims);
  expect_amount(std::ssize(bytes), element_count(dims) * size_of(type), "bytes", type, dims);
  auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data()));
  if (owned) return from_bytes(type, dims, {owned, start});
  if (type == DType::boolean) return copy_of(type, dims, start);
  if (raw.stays_in_file) return {type, dims, {raw.file.data, start}};
  Array copy(type, dims);
  raw.file.copy_out(bytes, copy.data());
  return copy;
}

/// ONNX packs types of under 8 bits into bytes, the first element lowest.
Array read_dense(TensorProto& tensor, ExternalData& external, const RawData& raw) {
  const DType type = element_type(tensor.data_type());
  const Dims dims(tensor.dims().begin(), tensor.dims().end());
  const int bits = bits_of(type);
  if (bits >= 8) return read_stored(tensor, type, dims, external, raw);
  const Dims bytes{((element_count(dims) * bits) + 7) / 8};
  const Array packed = read_stored(tensor, DType::u8, bytes, external, raw);
  Array array(type, dims);
  for (int64_t i = 0; i < array.size(); ++i) {
    array.data()[i] = (packed.data()[i * bits / 8] >> (i * bits % 8)) & std::byte((1 << bits) - 1);
  }
  return array;
}

/// Each row of `indices` is one row-major offset, or one index for each dimension.
int64_t sparse_offset(const Array& indices, int64_t row, const Dims& dims) {
  const Dims limits = indices.dims().size() == 1 ? Dims{element_count(dims)} : dims;
  int64_t offset = 0;
  for (int64_t i = 0; i < std::ssize(limits); ++i) {
    const int64_t index = indices.at((row * std::ssize(limits)) + i).integer;
    if (index < 0 || index >= limits[i]) {
      throw InputError("a sparse tensor has the index {}, outside it; export the model again",
                       index);
    }
    offset = (offset * limits[i]) + index;
  }
  return offset;
}

}  // namespace

DType element_type(int64_t code) {
  switch (code) {
    case TensorProto::DOUBLE: return DType::f64;
    case TensorProto::FLOAT: return DType::f32;
    case TensorProto::FLOAT16: return DType::f16;
    case TensorProto::BFLOAT16: return DType::bf16;
    case TensorProto::FLOAT8E4M3FN: return DType::f8e4m3;
    case TensorProto::FLOAT8E4M3FNUZ: return DType::f8e4m3uz;
    case TensorProto::FLOAT8E5M2: return DType::f8e5m2;
    case TensorProto::FLOAT8E5M2FNUZ: return DType::f8e5m2uz;
    case TensorProto::FLOAT4E2M1: return DType::f4e2m1;
    case TensorProto::INT4: return DType::i4;
    case TensorProto::INT2: return DType::i2;
    case TensorProto::UINT4: return DType::u4;
    case TensorProto::UINT2: return DType::u2;
    case TensorProto::INT64: return DType::i64;
    case TensorProto::INT32: return DType::i32;
    case TensorProto::INT16: return DType::i16;
    case TensorProto::INT8: return DType::i8;
    case TensorProto::UINT64: return DType::u64;
    case TensorProto::UINT32: return DType::u32;
    case TensorProto::UINT16: return DType::u16;
    case TensorProto::UINT8: return DType::u8;
    case TensorProto::BOOL: return DType::boolean;
    default: break;
  }
  const auto known = static_cast<int>(std::clamp<int64_t>(code, -1, INT32_MAX));
  throw InputError("the element type {} is not supported; export the model with another",
                   TensorProto::DataType_IsValid(known)
                       ? TensorProto::DataType_Name(static_cast<TensorProto::DataType>(known))
                       : std::to_string(code));
}

Array read_tensor(TensorProto& tensor, ExternalData& external, const RawData& raw) {
  try {
    return read_dense(tensor, external, raw);
  } catch (const InputError& error) {
    throw InputError("tensor {}: {}", quote(tensor.name()), error.what());
  }
}

Array read_tensor(proto::SparseTensorProto& tensor, ExternalData& external) {
  const Array values = read_tensor(*tensor.mutable_values(), external);
  const Array indices = read_tensor(*tensor.mutable_indices(), external);
  const Dims dims(tensor.dims().begin(), tensor.dims().end());
  const bool indices_fit = indices.dims() == Dims{values.size()} ||
                           indices.dims() == Dims{values.size(), std::ssize(dims)};
  if (!indices_fit || indices.type() != DType::i64 || element_count(dims) > kMaxSparseElements) {
    throw InputError(
        "the sparse tensor {} has indices that do not fit it, or is past the limit of 2^28 "
        "elements; store it dense",
        quote(tensor.values().name()));
  }
  Array dense(values.type(), dims);
  for (int64_t i = 0; i < values.size(); ++i)
    dense.set(sparse_offset(indices, i, dims), values.at(i));
  return dense;
}

}  // namespace sunward::onnx
