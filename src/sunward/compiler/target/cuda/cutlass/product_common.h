// What the kernels of both architectures share.
#pragma once

#include <cutlass/array.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_conversion.h>
#include <cutlass/numeric_types.h>

#include <cute/tensor.hpp>
#include <tuple>
#include <type_traits>

#include "product_terms.h"

namespace sunward {

template <Type T>
struct Storage {
  using Types = std::tuple<float, cutlass::half_t, cutlass::bfloat16_t, cutlass::float_e4m3_t,
                           cutlass::float_e5m2_t, int8_t, int32_t>;
  using Element = std::tuple_element_t<static_cast<int>(T), Types>;
};

template <bool IsTransposed>
using Order =
    std::conditional_t<IsTransposed, cutlass::layout::ColumnMajor, cutlass::layout::RowMajor>;

constexpr auto kToNearest = cutlass::FloatRoundStyle::round_to_nearest;

// The whole epilogue, as one node of CUTLASS's visitor tree.
template <class P>
struct Finishing {
  template <class Fragment>
  struct Function {
    template <class... Others>
    CUTLASS_DEVICE Fragment operator()(const Fragment& sums, const Others&... extras) const {
      Fragment results;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Fragment::kElements; ++i) results[i] = P::finish(sums[i], extras[i]...);
      return results;
    }
  };
};

inline const char* reason_for(cudaError_t error) {
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

inline const char* reason_for(cutlass::Status status) {
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

}  // namespace sunward
