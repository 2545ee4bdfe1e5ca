// The terms in which a generated file states its product. Like the other headers that start with
// `product_`, it is compiled by nvcc and not with Sunward. gemm/product.h gives their meaning.
#pragma once

namespace sunward {

enum class Type { f32, f16, bf16, f8e4m3, f8e5m2, i8, i32 };
enum class Operation { gemm, batched_gemm, grouped_gemm, conv2d };
enum class Style { multistage, warp_specialized, pingpong, cooperative };

struct Slide {
  int input, window, stride, padding, dilation, output;
};

template <int Buffer, Type Element, bool ByPart, bool ByRow, bool ByColumn>
struct Extra {
  static constexpr int kBuffer = Buffer;
  static constexpr Type kType = Element;
  static constexpr bool kByPart = ByPart, kByRow = ByRow, kByColumn = ByColumn;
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
