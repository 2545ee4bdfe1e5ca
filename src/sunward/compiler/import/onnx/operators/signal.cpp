#include <cmath>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/fourier.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// The last dimension of `x` has a real part, and perhaps an imaginary one.
TensorId spectrum_of(Builder& b, TensorId x, bool one_sided, const ops::FourierOptions& options) {
  const Shape shape = b.shape(x);
  if (shape.back() == 1) {
    const TensorId real = ops::squeeze(b, x, {shape.size() - 1});
    return ops::join_pairs(b, ops::fourier_of_real(b, real, one_sided, options));
  }
  const TensorId whole = ops::join_pairs(b, ops::fourier(b, ops::split_pairs(b, x), options));
  return one_sided ? ops::slice(b, whole, {{options.dim, 0, (options.length / 2) + 1}}) : whole;
}

TensorId dft(Call& call) {
  Builder& b = call.builder();
  const Shape shape = ops::expect_min_rank(b, "DFT", call.input(0), 2);
  const int64_t axis =
      call.has_input(2) ? call.size(2).value() : call.get_int("axis", call.opset() < 20 ? 1 : -2);
  const size_t dim = ops::dim_of(axis, shape.size());
  if (dim + 1 == shape.size()) throw InputError("expected an axis before that of the parts");
  const bool inverse = call.get_flag("inverse");
  const bool one_sided = call.get_flag("onesided");
  const bool to_real = inverse && one_sided;
  const Size whole = to_real ? 2 * (shape[dim] - 1) : shape[dim];
  const int64_t length = (call.has_input(1) ? call.size(1) : whole).value();
  const ops::FourierOptions options{dim, length, inverse,
                                    inverse ? 1 / static_cast<double>(length) : 1,
                                    call.require().only_counted()};
  if (!to_real)
    return ops::cast_to(b, spectrum_of(b, call.input(0), one_sided, options), call.type(0));
  const TensorId real = ops::fourier_to_real(b, ops::split_pairs(b, call.input(0)), options);
  return ops::cast_to(b, ops::unsqueeze(b, real, {shape.size() - 1}), call.type(0));
}

TensorId stft(Call& call) {
  Builder& b = call.builder();
  // PyTorch's exporter leaves out the dimension of a real signal's one part.
  const TensorId signal = call.rank(0) == 2 ? ops::unsqueeze(b, call.input(0), {2}) : call.input(0);
  const Shape shape = ops::expect_rank(b, "STFT", signal, 3);
  const int64_t step = call.size(1).value();
  Size length = call.has_input(3) ? call.size(3) : shape[1];
  if (call.has_input(2)) {
    if (!call.has_input(3)) length = product(call.shape(2));
    ops::expect_shape(b, "STFT", "a window", call.shape(2), {length});
  }
  if (step < 1 || largest(shape[1] - length) < 0)
    throw InputError("expected a step of 1 or more, and a signal as long as a frame");
  const Size count = max(((shape[1] - length) / step) + 1, 0);
  const TensorId frames = b.map({shape[0], count, length, shape[2]}, [&](const Indices& at) {
    const Index time = (at[1] * step) + at[2];
    const Expr sample =
        b.graph().at(signal, {at[0], time, at[3]}, Predicate::below(time, shape[1]));
    return call.has_input(2) ? sample * b.at(call.input(2), {at[2]}) : sample;
  });
  const ops::FourierOptions options{
      .dim = 2, .length = length.value(), .only_counted = call.require().only_counted()};
  return ops::cast_to(b, spectrum_of(b, frames, call.get_flag("onesided", true), options),
                      call.type(0));
}

/// Triangles, whose corners are evenly spaced in mels and then moved down to a frequency's bin.
TensorId mel_weights(Call& call) {
  constexpr int64_t kMostBands = 1 << 20;
  constexpr double kKnee = 700;  // In hertz. Below it, the scale is nearly linear.
  Builder& b = call.builder();
  const int64_t bands = call.size(0).value();
  const int64_t length = call.size(1).value();
  if (bands < 0 || bands > kMostBands || length < 1 || call.real(2) <= 0)
    throw InputError("expected up to {} bands, and a positive length and rate", kMostBands);
  const double low = std::log1p(call.real(3) / kKnee);
  const double step = (std::log1p(call.real(4) / kKnee) - low) / static_cast<double>(bands + 2);
  std::vector<double> bins(bands + 2);
  for (size_t i = 0; i < bins.size(); ++i) {
    const double hertz = kKnee * std::expm1(low + (static_cast<double>(i) * step));
    bins[i] = std::floor(static_cast<double>(length + 1) * hertz / call.real(2));
  }
  const TensorId corners = b.constant(Array::of_reals(DType::f64, {bands + 2}, bins));
  const DType type = element_type(call.get_int("output_datatype", 1));
  return b.map({(length / 2) + 1, bands}, [&](const Indices& at) {
    const Expr bin = ops::number(DType::f64, at[0]);
    const Expr peak = b.at(corners, {at[1] + 1});
    const Expr foot =
        select(apply(Op::less, bin, peak), b.at(corners, {at[1]}), b.at(corners, {at[1] + 2}));
    const Expr slope = apply(Op::max, (bin - foot) / (peak - foot), ops::like(bin, 0));
    const Expr height = select(apply(Op::equal, foot, peak), ops::like(bin, 0), slope);
    return cast(select(apply(Op::equal, bin, peak), ops::like(bin, 1), height), type);
  });
}

}  // namespace

OperatorTable signal_operators() {
  return {{"DFT", dft}, {"MelWeightMatrix", mel_weights}, {"STFT", stft}};
}

}  // namespace sunward::onnx
