#include "arrays.h"

#include <map>
#include <memory>

#include "sunward/error.h"

namespace sunward::python {

namespace nb = nanobind;

Array view_of(const InputArray& input) {
  const auto& [array, type_name] = input;
  const auto type = parse_dtype(type_name);
  if (!type || size_of(*type) != static_cast<int64_t>(array.itemsize())) {
    throw InputError("an input holds {}; give an array of floats, integers or booleans",
                     printable(type_name));
  }
  auto* data = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {*type, Dims(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          std::shared_ptr<std::byte>(std::shared_ptr<void>(), data)};
}

Array view_of(const DeviceArray& array) {
  const auto& [address, type_name, dims] = array;
  const auto type = parse_dtype(type_name);
  if (!type) throw InputError("an input holds {}, which no model takes", printable(type_name));
  return {*type, dims, {std::shared_ptr<void>(), reinterpret_cast<std::byte*>(address)}};
}

std::optional<Array> plain_view_of(nb::handle array) {
  static const std::map<std::string_view, DType> kTypes{
      {"f", DType::f32}, {"d", DType::f64}, {"e", DType::f16},    {"l", DType::i64},
      {"i", DType::i32}, {"B", DType::u8},  {"?", DType::boolean}};
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  // NumPy puts a prefix on the format of an array that is swapped or not aligned.
  const auto type = kTypes.find(buffer.format);
  if (type == kTypes.end()) return std::nullopt;
  return Array(type->second, Dims(buffer.shape, buffer.shape + buffer.ndim),
               {std::shared_ptr<void>(), static_cast<std::byte*>(buffer.buf)});
}

OutputArray to_numpy(Array array) {
  const std::vector<size_t> shape(array.dims().begin(), array.dims().end());
  const nb::dlpack::dtype bits{static_cast<uint8_t>(nb::dlpack::dtype_code::UInt),
                               static_cast<uint8_t>(8 * size_of(array.type())), 1};
  const auto* kept = new Array(std::move(array));
  const nb::capsule owner(kept,
                          [](void* pointer) noexcept { delete static_cast<Array*>(pointer); });
  return {kept->data(), shape.size(), shape.data(), owner, nullptr, bits};
}

}  // namespace sunward::python
