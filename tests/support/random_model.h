#pragma once

#include <array>

#include "support/cases.h"

namespace sunward::cases {

/// A seeded chain of everyday layers. Sizes lie around the vector widths, and may be 0 or ranges.
class RandomModel {
 public:
  enum class Sizes : uint8_t { fixed, ranges };

  RandomModel(uint64_t seed, Sizes sizes) : engine_(seed), sizes_(sizes) {}

  Graph build() && {
    m_.begin_layer("random", "Case");
    const bool is_image = one_of(2) == 0;
    TensorId x = m_.input("x", DType::f32,
                          is_image ? Shape{batch(), width(), side("height"), side("width")}
                                   : Shape{batch(), length(), width()});
    for (size_t i = 0, count = 2 + one_of(4); i < count; ++i)
      x = is_image ? image_layer(x) : token_layer(x);
    m_.output(x, "y");
    Graph graph = remove_dead_nodes(std::move(m_).finish());
    validate(graph);
    return graph;
  }

 private:
  size_t one_of(size_t count) { return engine_() % count; }
  bool has_range() { return sizes_ == Sizes::ranges && one_of(4) != 0; }

  int64_t width() {
    constexpr std::array<int64_t, 13> kWidths{1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33};
    return kWidths[one_of(kWidths.size())];
  }
  Size batch() {
    if (has_range()) return m_.symbol("batch", {1, 3});
    return sizes_ == Sizes::fixed && one_of(10) == 0 ? 0 : 1 + static_cast<int64_t>(one_of(2));
  }
  Size length() { return has_range() ? m_.symbol("seq", {1, 37}) : width(); }
  Size side(const std::string& name) {
    return has_range() && one_of(2) == 0 ? m_.symbol(name, {2, 11})
                                         : 2 + static_cast<int64_t>(one_of(9));
  }

  TensorId attend(TensorId x) {
    const int64_t inner = 2 * width();
    const auto heads = [&] { return m_.heads(m_.linear(x, inner), 2); };
    ops::AttentionOptions options;
    if (one_of(2) == 0) options.reach_after = 0;
    const TensorId query = heads();
    const TensorId keys = heads();
    return m_.join_heads(ops::attention(m_, query, keys, heads(), options).result);
  }

  TensorId token_layer(TensorId x) {
    const Shape shape = m_.shape(x);
    switch (one_of(10)) {
      case 0: return ops::unary(m_, m_.linear(x, width()), ops::gelu);
      case 1: return m_.plus(x, m_.linear(x, shape[2].value()));
      case 2: return attend(x);
      case 3: return ops::softmax(m_, x, {one_of(3)});
      case 4: return ops::rms_norm(m_, x, {2}, {m_.weights({shape[2].value()})}, 0.1);
      case 5: return m_.plus(x, ops::reduce_over(m_, x, Reducer::max, {{1 + one_of(2)}}));
      case 6: return ops::concat(m_, {x, m_.relu(x)}, one_of(3));
      case 7: return ops::cumulative(m_, x, Reducer::sum, 1);
      case 8: return ops::matmul(m_, ops::matmul(m_, x, ops::transpose(m_, x, {0, 2, 1})), x);
      default:
        return ops::reshape(m_, m_.linear(ops::reshape(m_, x, {shape[0] * shape[1], shape[2]}), 6),
                            {shape[0], shape[1], 6});
    }
  }

  TensorId image_layer(TensorId x) {
    const int64_t channels = m_.extent(x, 1);
    const auto stride = 1 + static_cast<int64_t>(one_of(2));
    switch (one_of(8)) {
      case 0: return m_.relu(m_.pointwise(x, width()));
      case 1: return m_.conv(x, width(), Maker::window(3, stride, 1));
      case 2: return m_.conv(x, channels, Maker::window(3, stride, 1), channels);
      case 3:
        return ops::pool(m_, x, Reducer::max, Maker::window(3, stride, 1), ops::Overhang::drop);
      case 4: return m_.plus(x, ops::mean(m_, x, {{2, 3}}));
      case 5: return ops::concat(m_, {m_.pointwise(x, width()), x}, 1);
      case 6: return m_.conv(m_.pointwise(x, 16), 17, Maker::window(3, 1, 1));
      default:
        return ops::transposed_convolution(m_, x, m_.weights({channels, 5, 2, 2}), {},
                                           Maker::window(2, stride, 0), 1);
    }
  }

  std::mt19937_64 engine_;
  Sizes sizes_;
  Maker m_;
};

/// A value within each of the graph's ranges, by name.
inline std::map<std::string, int64_t> random_sizes(const Graph& graph, std::mt19937& random) {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, variable, range, is_count] : graph.symbols) {
    sizes[name] = range.min + static_cast<int64_t>(random() % (range.max - range.min + 1));
  }
  return sizes;
}

inline std::vector<Array> random_inputs(const Graph& fixed) {
  return {Maker().random(DType::f32, to_dims(fixed.tensor(fixed.inputs[0]).shape), -1, 1)};
}

}  // namespace sunward::cases
