#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/gradients.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::ops {
namespace {

/// A convolution slides over its `image`, and has one window for each pixel of `result`. A
/// transposed one has these roles the other way round.
struct Roles {
  Roles(TensorId gradient, const ConvolutionCall& call)
      : image(call.is_transposed ? gradient : call.x),
        result(call.is_transposed ? call.x : gradient) {}

  TensorId image;
  TensorId result;
};

/// Ends the padding with the last window. That is negative where no window reads the last pixels.
Window fitted(const Builder& b, Window window, const Roles& roles) {
  for (size_t i = 0; i < window.size(); ++i) {
    WindowDim& dim = window[i];
    dim.pad_after = ((b.shape(roles.result)[i + 2] - 1) * dim.stride) + dim.span() -
                    dim.pad_before - b.shape(roles.image)[i + 2];
  }
  return window;
}

/// Padded alike at both ends, which covers every window.
TensorId with_border(Builder& b, TensorId image, const Window& window) {
  Shape border{0, 0};
  for (const WindowDim& dim : window) border.push_back(dim.pad_before);
  return pad(b, image, border, border, PadMode::constant, constant(b.type(image), 0.0));
}

}  // namespace

TensorId convolution_input_gradient(Builder& b, TensorId gradient, const ConvolutionCall& call) {
  return (call.is_transposed ? convolution : transposed_convolution)(
      b, gradient, call.weight, std::nullopt, fitted(b, call.window, Roles(gradient, call)),
      call.groups);
}

TensorId convolution_weight_gradient(Builder& b, TensorId gradient, const ConvolutionCall& call) {
  const Roles roles(gradient, call);
  const TensorId image = with_border(b, roles.image, call.window);
  const Shape filter = b.shape(call.weight);
  const Shape result = b.shape(roles.result);
  // With the result's channels last, they are the columns of one deep product.
  const TensorId sums =
      b.reduce(Reducer::sum, joined(part(filter, 1), {filter[0]}),
               joined({result[0]}, part(result, 2)), [&](const Indices& at, const Indices& pixel) {
                 const Index group = at.back() / (filter[0] / call.groups);
                 Indices source{pixel[0], (group * filter[1]) + at[0]};
                 for (size_t i = 1; i < pixel.size(); ++i) {
                   const WindowDim& dim = call.window[i - 1];
                   source.push_back(dim.source(pixel[i], at[i]) + dim.pad_before);
                 }
                 const Indices own = joined({pixel[0], at.back()}, part(pixel, 1));
                 return Builder::Term{b.at(image, source) * b.at(roles.result, own)};
               });
  DimList order = dims_between(0, filter.size() - 1);
  order.insert(order.begin(), filter.size() - 1);
  return transpose(b, sums, order);
}

}  // namespace sunward::ops
