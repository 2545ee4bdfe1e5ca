// The terms in which a generated file states its product. Like the other headers that start with
// `product_`, it is compiled by nvcc and not with Sunward. gemm/product.h gives their meaning.
#pragma once

namespace sunward {

enum class Type { f32, f16, bf16, f8e4m3, f8e5m2, i8, i32 };
enum class Operation { gemm, batched_gemm, grouped_gemm, conv2d };
enum class Style { multistage, warp_specialized, pingpong, cooperative };

template <Type T>
struct Storage;
template <Type T>
using Element = typename Storage<T>::Element;

struct Slide {
  int input, window, stride, padding, dilation, output;
};

template <int Buffer, Type Element, bool ByPart, bool ByRow, bool ByColumn>
struct Extra {
  static constexpr int kBuffer = Buffer;
  static constexpr Type kType = Element;
  static constexpr bool kByRow = ByRow, kByColumn = ByColumn;
  static constexpr bool kIsMatrix = ByRow && ByColumn;

  // In elements, where the share of one part of the product P starts.
  template <class P>
  __host__ __device__ static long offset(int part) {
    const long width = ByColumn ? P::kColumns : 1;
    if (!ByRow) return ByPart ? part * width : 0;
    return ByPart || P::kOperation == Operation::grouped_gemm ? P::first_row(part) * width : 0;
  }
};

template <class... Extras>
struct List {};

// A kernel's arguments, and last the state that every kernel is given.
template <int Count>
struct Buffers {
  char* at[Count + 1];
};

// Where one part of the product lies. Those of a convolution are its whole tensors.
template <class P>
struct Part {
  using Operand = Element<P::kOperandType>;

  Buffers<P::kBuffers> buffers;
  int number;

  __host__ __device__ int rows() const { return P::first_row(number + 1) - P::first_row(number); }
  __host__ __device__ Operand* left() const {
    return (Operand*)buffers.at[P::kLeft] + (P::first_row(number) * P::kDepth);
  }
  __host__ __device__ Operand* right() const {
    return (Operand*)buffers.at[P::kRight] + ((long)number * P::kColumns * P::kDepth);
  }
  __host__ __device__ Element<P::kResultType>* result() const {
    return (Element<P::kResultType>*)buffers.at[P::kResult] + (P::first_row(number) * P::kColumns);
  }
  template <class E>
  __host__ __device__ Element<E::kType>* extra() const {
    return (Element<E::kType>*)buffers.at[E::kBuffer] + E::template offset<P>(number);
  }
};

}  // namespace sunward

// What runtime/embedded/cuda_launcher.h calls. Each gives null, or the reason for a failure.
// The first needs no GPU.
#define SUNWARD_EXPORT extern "C" __attribute__((visibility("default")))
#define SUNWARD_ENTRIES(Launcher, P)                                              \
  SUNWARD_EXPORT const char* sunward_check() { return Launcher<P>::check(); }     \
  SUNWARD_EXPORT const char* sunward_prepare() { return Launcher<P>::prepare(); } \
  SUNWARD_EXPORT long sunward_shared_bytes() { return Launcher<P>::kShared; }     \
  SUNWARD_EXPORT const char* sunward_launch(char* const* buffers, void* stream) { \
    sunward::Buffers<P::kBuffers> own;                                            \
    for (int i = 0; i <= P::kBuffers; ++i) own.at[i] = buffers[i];                \
    return Launcher<P>::launch(own, stream);                                      \
  }
