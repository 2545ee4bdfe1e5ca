// As much of cuBLASLt as Sunward calls, from its manual: D = alpha * op(A) * op(B) + bias, where
// matrices are column-major and the bias has an element for each row of D.

#include <cstdint>
#include <cstring>
#include <map>

#include "streams.h"
#include "threads.h"

namespace {

constexpr int kInvalidValue = 7;
constexpr int kTransposesA = 3, kTransposesB = 4, kEpilogue = 7, kBias = 8, kAddsBias = 4;

using Attributes = std::map<int, uint64_t>;

struct Layout {
  int type;
  uint64_t rows, columns;
  int64_t stride;

  cuda_host::Type short_type() const {
    return type == 2 ? cuda_host::Type::f16 : cuda_host::Type::bf16;
  }
  float get(const void* data, uint64_t row, uint64_t column) const {
    const uint64_t at = row + (column * stride);
    return type == 0 ? static_cast<const float*>(data)[at]
                     : decode(short_type(), static_cast<const uint16_t*>(data)[at]);
  }
  void set(void* data, uint64_t row, uint64_t column, float value) const {
    const uint64_t at = row + (column * stride);
    if (type == 0) static_cast<float*>(data)[at] = value;
    if (type != 0) static_cast<uint16_t*>(data)[at] = encode(short_type(), value);
  }
};

}  // namespace

extern "C" {

int cublasLtCreate(void** handle) {
  *handle = &cuda_host::cuda_host_library_calls;
  return 0;
}
int cublasLtDestroy(void*) { return 0; }

int cublasLtMatmulDescCreate(Attributes** operation, int, int) {
  *operation = new Attributes;
  return 0;
}
int cublasLtMatmulDescDestroy(Attributes* operation) {
  delete operation;
  return 0;
}
int cublasLtMatmulDescSetAttribute(Attributes* operation, int attribute, const void* value,
                                   size_t bytes) {
  if (bytes != (attribute == kBias ? 8 : 4)) return kInvalidValue;
  std::memcpy(&(*operation)[attribute], value, bytes);
  return 0;
}

int cublasLtMatrixLayoutCreate(Layout** layout, int type, uint64_t rows, uint64_t columns,
                               int64_t stride) {
  *layout = new Layout{type, rows, columns, stride};
  return stride >= static_cast<int64_t>(rows) ? 0 : kInvalidValue;
}
int cublasLtMatrixLayoutDestroy(Layout* layout) {
  delete layout;
  return 0;
}

int cublasLtMatmul(void*, Attributes* operation, const float* alpha, const void* a, Layout* of_a,
                   const void* b, Layout* of_b, const float* beta, const void*, Layout*, void* d,
                   Layout* of_d, const void*, char* workspace, size_t workspace_bytes,
                   void* stream) {
  // The manual demands the alignment, and advises the size for Hopper.
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0 || workspace_bytes < 32 << 20)
    return kInvalidValue;
  const bool turns_a = (*operation)[kTransposesA] != 0;
  const bool turns_b = (*operation)[kTransposesB] != 0;
  const uint64_t depth = turns_a ? of_a->rows : of_a->columns;
  if (*beta != 0 || depth != (turns_b ? of_b->columns : of_b->rows) ||
      of_d->rows != (turns_a ? of_a->columns : of_a->rows) ||
      of_d->columns != (turns_b ? of_b->rows : of_b->columns)) {
    return kInvalidValue;
  }
  const void* bias = (*operation)[kEpilogue] == kAddsBias
                         ? reinterpret_cast<const void*>((*operation)[kBias])
                         : nullptr;
  cuda_host::enqueue(stream, [=, scale = *alpha] {
    ++cuda_host::cuda_host_library_calls;
    std::memset(workspace, 0xff, workspace_bytes);
    for (uint64_t i = 0; i < of_d->rows; ++i) {
      for (uint64_t j = 0; j < of_d->columns; ++j) {
        float sum = 0;
        for (uint64_t k = 0; k < depth; ++k) {
          sum += (turns_a ? of_a->get(a, k, i) : of_a->get(a, i, k)) *
                 (turns_b ? of_b->get(b, j, k) : of_b->get(b, k, j));
        }
        of_d->set(d, i, j, (scale * sum) + (bias != nullptr ? of_d->get(bias, i, 0) : 0));
      }
    }
  });
  return 0;
}
}
