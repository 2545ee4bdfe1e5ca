#include "tensors.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <memory>

namespace sunward::python {
namespace {

namespace nb = nanobind;
using DLTensor = nb::dlpack::dltensor;

// These three are laid out as in dlpack.h, version 1.
struct DLVersion {
  uint32_t major = 1;
  uint32_t minor = 1;
};

struct ManagedTensor {
  DLVersion version;
  void* context = nullptr;
  void (*deleter)(ManagedTensor*) = nullptr;
  uint64_t flags = 0;
  DLTensor tensor;
};

struct ExchangeApi {
  DLVersion version;
  const void* earlier_api;
  const void* allocate;
  const void* managed_from_object;
  int (*managed_to_object)(ManagedTensor*, void** object);
  int (*borrow_from_object)(void* object, DLTensor*);
};

/// The references are never given back, since PyTorch is never unloaded.
struct PyTorch {
  nb::handle tensor;
  nb::handle parameter;
  nb::handle is_grad_enabled;
  nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  const ExchangeApi* api = nullptr;
};

const PyTorch& pytorch() {
  // Not a guarded static, which could deadlock if the import let go of the GIL.
  static PyTorch torch;
  if (torch.api != nullptr) return torch;
  const nb::module_ module = nb::module_::import_("torch");
  torch.tensor = nb::getattr(module, "Tensor").release();
  torch.parameter = nb::getattr(module.attr("nn"), "Parameter").release();
  torch.is_grad_enabled = nb::getattr(module, "is_grad_enabled").release();
  const auto table = nb::cast<nb::capsule>(torch.tensor.attr("__dlpack_c_exchange_api__"));
  torch.api = static_cast<const ExchangeApi*>(table.data());
  return torch;
}

struct TypeCode {
  DType type;
  nb::dlpack::dtype dlpack;
};

constexpr std::array<TypeCode, 17> kTypeCodes{{
    {DType::f32, {2, 32, 1}},
    {DType::i64, {0, 64, 1}},
    {DType::bf16, {4, 16, 1}},
    {DType::f16, {2, 16, 1}},
    {DType::f64, {2, 64, 1}},
    {DType::boolean, {6, 8, 1}},
    {DType::i32, {0, 32, 1}},
    {DType::i16, {0, 16, 1}},
    {DType::i8, {0, 8, 1}},
    {DType::u8, {1, 8, 1}},
    {DType::u16, {1, 16, 1}},
    {DType::u32, {1, 32, 1}},
    {DType::u64, {1, 64, 1}},
    {DType::f8e4m3, {10, 8, 1}},
    {DType::f8e4m3uz, {11, 8, 1}},
    {DType::f8e5m2, {12, 8, 1}},
    {DType::f8e5m2uz, {13, 8, 1}},
}};

bool is_contiguous(const DLTensor& tensor) {
  if (std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return true;
  int64_t stride = 1;
  for (int dim = tensor.ndim - 1; dim >= 0; stride *= tensor.shape[dim--]) {
    if (tensor.shape[dim] != 1 && tensor.strides[dim] != stride) return false;
  }
  return tensor.data != nullptr;
}

/// What a tensor of ours keeps alive.
struct Lent {
  Array array;
  Dims strides;
  ManagedTensor managed;
};

}  // namespace

std::optional<Array> tensor_view_of(nb::handle tensor) {
  const PyTorch& torch = pytorch();
  if (!tensor.type().is(torch.tensor) && !tensor.type().is(torch.parameter)) return std::nullopt;
  DLTensor own;
  if (torch.api->borrow_from_object(tensor.ptr(), &own) != 0) {
    PyErr_Clear();  // It is sparse, nested or quantised.
    return std::nullopt;
  }
  const auto* code = std::ranges::find(kTypeCodes, own.dtype, &TypeCode::dlpack);
  if (code == kTypeCodes.end() || own.device.device_type != nb::device::cpu::value ||
      !is_contiguous(own))
    return std::nullopt;
  std::byte* data = static_cast<std::byte*>(own.data) + own.byte_offset;
  if (reinterpret_cast<uintptr_t>(data) % size_of(code->type) != 0) return std::nullopt;
  return Array(code->type, Dims(own.shape, own.shape + own.ndim), {std::shared_ptr<void>(), data});
}

bool needs_pytorch(nb::handle tensor) {
  const PyTorch& torch = pytorch();
  const auto is_true = [](const nb::object& value) { return value.is(nb::handle(Py_True)); };
  return (is_true(tensor.attr(torch.requires_grad)) && is_true(torch.is_grad_enabled())) ||
         is_true(tensor.attr(torch.is_neg)());
}

nb::object to_tensor(Array array) {
  const auto* code = std::ranges::find(kTypeCodes, array.type(), &TypeCode::type);
  if (code == kTypeCodes.end()) throw nb::type_error("PyTorch lacks the type of an output");
  auto lent = std::make_unique<Lent>(Lent{std::move(array)});
  const Dims& dims = lent->array.dims();
  lent->strides.resize(dims.size());
  int64_t stride = 1;
  for (size_t dim = dims.size(); dim-- > 0; stride *= std::max<int64_t>(dims[dim], 1))
    lent->strides[dim] = stride;
  lent->managed = {.context = lent.get(),
                   .deleter = [](ManagedTensor* own) { delete static_cast<Lent*>(own->context); },
                   .tensor = {.data = lent->array.data(),
                              .device = {nb::device::cpu::value, 0},
                              .ndim = static_cast<int32_t>(dims.size()),
                              .dtype = code->dlpack,
                              .shape = const_cast<int64_t*>(dims.data()),
                              .strides = lent->strides.data()}};
  void* object = nullptr;
  if (pytorch().api->managed_to_object(&lent.release()->managed, &object) != 0)
    throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

}  // namespace sunward::python
