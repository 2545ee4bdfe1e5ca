#pragma once

// What the tables of cases are written with.

#include <algorithm>
#include <functional>
#include <ostream>
#include <random>
#include <string>
#include <vector>

#include "sunward/core/graph/builder.h"
#include "sunward/core/graph/ops/attention.h"
#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/pooling.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/core/graph/passes.h"

namespace sunward::cases {

/// Builds a model with seeded weights, and keeps seeded values for its inputs.
class Maker : public Builder {
 public:
  Array random(DType type, const Dims& dims, double low, double high) {
    std::vector<double> values(element_count(dims));
    for (double& value : values) value = std::uniform_real_distribution(low, high)(random_);
    return Array::of_reals(type, dims, values);
  }

  TensorId in(const Dims& dims, DType type = DType::f32, double low = -1, double high = 1) {
    inputs.push_back(random(type, dims, low, high));
    return input("x" + std::to_string(inputs.size()), type, to_shape(dims));
  }
  TensorId table(const Dims& dims, const ValueRange& values) {
    inputs.push_back(example_values(DType::i32, dims, values, random_()));
    return declare_range(input("x" + std::to_string(inputs.size()), DType::i32, to_shape(dims)),
                         values);
  }
  /// One that holds these numbers.
  TensorId listed(const Dims& numbers, Range range) {
    const TensorId id = table({std::ssize(numbers)}, ValueRange{range});
    inputs.back() = Array::of_integers(DType::i32, {std::ssize(numbers)}, numbers);
    return id;
  }
  TensorId weights(const Dims& dims, double low = -0.5, DType type = DType::f32) {
    return constant(random(type, dims, low, low + 1));
  }
  int64_t extent(TensorId x, size_t dim) const { return shape(x).at(dim).value(); }

  static ops::Window window(int64_t size, int64_t stride, int64_t pad, int64_t dilation = 1) {
    return ops::Window(2, {size, stride, dilation, pad, pad});
  }
  TensorId conv(TensorId x, int64_t channels, const ops::Window& window, int64_t groups = 1) {
    const TensorId w = weights({channels, extent(x, 1) / groups, window[0].size, window[1].size});
    return ops::convolution(*this, x, w, weights({channels}), window, groups);
  }
  TensorId pointwise(TensorId x, int64_t channels) { return conv(x, channels, window(1, 1, 0)); }
  TensorId linear(TensorId x, int64_t columns) {
    const TensorId w = weights({shape(x).back().value(), columns}, -0.5, type(x));
    return plus(ops::matmul(*this, x, w), weights({columns}, -0.5, type(x)));
  }
  TensorId plus(TensorId x, TensorId y) { return ops::binary(*this, x, y, Op::add); }
  TensorId relu(TensorId x) { return ops::unary(*this, x, ops::relu); }
  TensorId heads(TensorId x, int64_t count) {
    return ops::transpose(
        *this, ops::reshape(*this, x, {shape(x)[0], shape(x)[1], count, shape(x)[2] / count}),
        {0, 2, 1, 3});
  }
  TensorId join_heads(TensorId x) {
    return ops::reshape(*this, ops::transpose(*this, x, {0, 2, 1, 3}),
                        {shape(x)[0], shape(x)[2], shape(x)[1] * shape(x)[3]});
  }

  std::vector<Array> inputs;

 private:
  std::mt19937 random_{11};
};

using Outputs = std::vector<TensorId>;

struct Case {
  std::string name;
  std::function<Outputs(Maker&)> build;
};

inline void PrintTo(const Case& which, std::ostream* out) { *out << which.name; }

struct Instance {
  Graph graph;
  std::vector<Array> inputs;
};

inline Instance instantiate(const Case& which) {
  Maker maker;
  maker.begin_layer(which.name, "Case");
  int count = 0;
  for (const TensorId id : which.build(maker)) maker.output(id, "y" + std::to_string(count++));
  std::vector<Array> inputs = maker.inputs;
  Graph graph = remove_dead_nodes(std::move(maker).finish());
  validate(graph);
  return {std::move(graph), std::move(inputs)};
}

}  // namespace sunward::cases
