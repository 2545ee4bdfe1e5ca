#include "arrays.h"

#include <memory>

#include "sunward/base/error.h"

namespace sunward::python {
namespace {

namespace nb = nanobind;

nb::dlpack::dtype dlpack_type(DType type) {
  using enum nb::dlpack::dtype_code;
  const auto code = type == DType::boolean    ? Bool
                    : type == DType::bf16     ? Bfloat
                    : is_float(type)          ? Float
                    : is_signed_integer(type) ? Int
                                              : UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(type)), 1};
}

DType type_of(const InputArray& array) {
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i) {
    if (dlpack_type(static_cast<DType>(i)) == array.dtype()) return static_cast<DType>(i);
  }
  throw InputError("no model takes this array's element type; convert it");
}

Array widened(const Array& array) {
  Array wide(DType::f32, array.dims());
  for (int64_t i = 0; i < array.size(); ++i) wide.set(i, array.at(i));
  return wide;
}

}  // namespace

Array view_of(const InputArray& array) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {type_of(array), Dims(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          std::shared_ptr<std::byte>(std::shared_ptr<void>(), data)};
}

OutputArray to_numpy(Array array) {
  if (array.type() == DType::bf16) array = widened(array);
  const std::vector<size_t> shape(array.dims().begin(), array.dims().end());
  const auto* kept = new Array(std::move(array));
  const nb::capsule owner(kept,
                          [](void* pointer) noexcept { delete static_cast<Array*>(pointer); });
  return {kept->data(), shape.size(), shape.data(), owner, nullptr, dlpack_type(kept->type())};
}

}  // namespace sunward::python
