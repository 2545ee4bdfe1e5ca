// Takes the place of product_sm80.h and product_sm90.h: plain loops that do what a generated file
// states. So all is tested on a CPU but CUTLASS and those two headers.
#pragma once

#include "prelude.h"
#include "product_terms.h"
#include "streams.h"

namespace sunward {

template <Type T>
struct Storage {
  struct Element {
    std::conditional_t<T == Type::f32, f32,
                       std::conditional_t<T == Type::f16 || T == Type::bf16, u16, u8>>
        stored;

    f32 get() const {
      if constexpr (T == Type::f16) return from_f16(stored);
      if constexpr (T == Type::bf16) return decode(cuda_host::Type::bf16, stored);
      if constexpr (T == Type::f8e5m2) return from_f16(stored << 8);
      if constexpr (T == Type::f8e4m3)
        return 256 * from_f16(((stored & 0x80) << 8) | ((stored & 0x7f) << 7));
      return T == Type::i8 ? (i8)stored : (f32)stored;
    }
    void set(f32 value) {
      stored = T == Type::f16    ? to_f16(value)
               : T == Type::bf16 ? encode(cuda_host::Type::bf16, value)
                                 : value;
    }
  };
};

template <class P>
f32 left_at(const Part<P>& part, long row, long step) {
  if constexpr (P::kOperation == Operation::conv2d) {
    constexpr Slide h = P::kHeight, w = P::kWidth;
    const long tap = step / P::kChannels, image = row / w.output / h.output;
    const long y =
        (row / w.output % h.output * h.stride) + (tap / w.window * h.dilation) - h.padding;
    const long x = (row % w.output * w.stride) + (tap % w.window * w.dilation) - w.padding;
    if (y < 0 || y >= h.input || x < 0 || x >= w.input) return 0;
    const long pixel = (((image * h.input) + y) * w.input) + x;
    return part.left()[(pixel * P::kChannels) + (step % P::kChannels)].get();
  }
  return part.left()[P::kLeftIsTransposed ? (step * P::kRows) + row : (row * P::kDepth) + step]
      .get();
}

template <class P>
f32 sum_at(const Part<P>& part, long row, long column) {
  f32 sum = 0;
  for (long step = 0; step < P::kDepth; ++step) {
    const long at =
        P::kRightIsTransposed ? (column * P::kDepth) + step : (step * P::kColumns) + column;
    sum += left_at(part, row, step) * part.right()[at].get();
  }
  return sum;
}

template <class E, class P>
f32 extra_at(const Part<P>& part, long row, long column) {
  const long line = E::kByRow ? row : 0;
  return part.template extra<E>()[E::kByColumn ? (line * P::kColumns) + column : line].get();
}

template <class P, class... Extras>
void multiply(const Part<P>& part, List<Extras...>) {
  for (long row = 0; row < part.rows(); ++row) {
    for (long column = 0; column < P::kColumns; ++column) {
      part.result()[(row * P::kColumns) + column].set(
          P::finish(sum_at(part, row, column), extra_at<Extras>(part, row, column)...));
    }
  }
}

template <class P>
struct Launcher {
  static constexpr long kShared = P::kSharedBytes;

  static const char* check() { return nullptr; }
  static const char* prepare() { return nullptr; }
  static const char* launch(const Buffers<P::kBuffers>& buffers, void* stream) {
    cuda_host::enqueue(stream, [buffers] {
      ++cuda_host::cuda_host_library_calls;
      __builtin_memset(buffers.at[P::kBuffers] + P::kScratchStart, -1, P::kScratchBytes);
      for (int part = 0; part < P::kParts; ++part)
        multiply(Part<P>{buffers, part}, typename P::Extras());
    });
    return nullptr;
  }
};

namespace sm80 = sunward;
namespace sm90 = sunward;

}  // namespace sunward
