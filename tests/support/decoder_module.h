#pragma once

// A module as a server would have it: one decoder layer for any step and for two tokens, and
// experts.

#include <random>

#include "sunward/compiler/compile/compile_module.h"
#include "sunward/compiler/compile/workload.h"
#include "support/ragged_cases.h"

namespace sunward::cases {

constexpr int64_t kWidth = 32;
constexpr int64_t kHeads = 4;
constexpr int64_t kKeyHeads = 2;
constexpr int64_t kHeadWidth = 16;
constexpr int64_t kSlots = 16;
constexpr int64_t kSequences = 3;
constexpr int64_t kPagesEach = 8;
constexpr int64_t kPoolPages = 30;

/// Its weights have names, and are the same in every graph.
class DecoderMaker : public Maker {
 public:
  Graph layer(const Size& tokens) && {
    begin_layer("layer", "Decoder");
    const TensorId x = input("x", DType::f32, {tokens, kWidth});
    const ops::RaggedBatch batch{
        numbers("sequences", {tokens}, {{0, kSequences - 1}}),
        numbers("positions", {tokens}, {{0, (kPagesEach * kSlots) - 1}}),
        numbers("pages", {kSequences, kPagesEach}, {{0, kPoolPages - 1}, kDistinct})};
    const TensorId places =
        numbers("places", {tokens}, {{0, (kPoolPages * kSlots) - 1}, kDistinct});
    const ops::PagedCache old{
        input("keys", DType::f32, {kPoolPages, kKeyHeads, kHeadWidth, kSlots}),
        input("values", DType::f32, {kPoolPages, kKeyHeads, kSlots, kHeadWidth})};
    const TensorId normed = ops::rms_norm(*this, x, {1}, {named("norm", {kWidth})}, 1e-5);
    const auto in_heads = [&](const char* name, int64_t count) {
      return ops::reshape(*this, project(name, normed, count * kHeadWidth),
                          {tokens, count, kHeadWidth});
    };
    const TensorId angles = named("angles", {kPagesEach * kSlots, kHeadWidth / 2, 2});
    const TensorId query = rotated(in_heads("query", kHeads), angles, batch.positions);
    const TensorId key = rotated(in_heads("key", kKeyHeads), angles, batch.positions);
    const ops::PagedCache cache =
        ops::write_pages(*this, old, places, key, in_heads("value", kKeyHeads));
    const TensorId mixed = ops::paged_attention(*this, query, cache, batch);
    const TensorId sum =
        plus(x, project("out", ops::reshape(*this, mixed, {tokens, kHeads * kHeadWidth}), kWidth));
    output(plus(sum, feed_forward(sum)), "y");
    output(cache.keys, "next_keys");
    update_in_place(5);
    output(cache.values, "next_values");
    update_in_place(6);
    return remove_dead_nodes(std::move(*this).finish());
  }

  Graph experts() && {
    constexpr int64_t kRows = 40;
    begin_layer("experts", "Experts");
    const TensorId x = input("x", DType::f32, {kRows, kWidth});
    const TensorId sizes = numbers("sizes", {5}, {{0, kRows}, ValueRange::Example::total, kRows});
    const TensorId all = named("experts", {5, kWidth, 48});
    output(ops::grouped_product(*this, x, all, ops::group_rows(*this, sizes, kRows)), "y");
    return remove_dead_nodes(std::move(*this).finish());
  }

 private:
  static constexpr auto kDistinct = ValueRange::Example::distinct;

  TensorId numbers(const char* name, const Shape& shape, const ValueRange& values) {
    return declare_range(input(name, DType::i32, shape), values);
  }
  TensorId named(const char* name, const Dims& dims) {
    return constant(random(DType::f32, dims, -0.4, 0.4), name);
  }
  TensorId project(const char* name, TensorId x, int64_t columns) {
    return ops::matmul(*this, x, named(name, {extent(x, 1), columns}));
  }

  TensorId rotated(TensorId x, TensorId angles, TensorId positions) {
    return map(shape(x), [&](const Indices& place) {
      const Index pair = place[2] % (kHeadWidth / 2);
      const auto turn = [&](int64_t side) {
        return at(angles, {lookup(positions, {place[0]}), pair, side});
      };
      const Expr across =
          at(x, {place[0], place[1], (place[2] + (kHeadWidth / 2)) % kHeadWidth}) * turn(1);
      return (at(x, place) * turn(0)) +
             select(test(Predicate::below(place[2], kHeadWidth / 2)), -across, across);
    });
  }

  TensorId feed_forward(TensorId x) {
    const TensorId normed = ops::rms_norm(*this, x, {1}, {named("second_norm", {kWidth})}, 1e-5);
    const TensorId gate = ops::unary(*this, project("gate", normed, 80),
                                     [](const Expr& own) { return ops::swish(own, 1); });
    return project("down", ops::binary(*this, gate, project("up", normed, 80), Op::mul), kWidth);
  }
};

inline std::vector<ModuleEntry> decoder_entries(bool declares_invariance = true) {
  DecoderMaker any;
  const Size tokens = any.symbol("tokens", {1, 48});
  return {{"step", std::move(any).layer(tokens), declares_invariance ? "tokens" : ""},
          {"pair", DecoderMaker().layer(2)},
          {"experts", DecoderMaker().experts()}};
}

/// The inputs of the layer for tokens at these places of their sequences.
inline Workload decoder_step(const Graph& layer, const Dims& sequences, const Dims& positions) {
  const int64_t count = std::ssize(sequences);
  Workload workload = make_workload(layer, layer.symbols.empty() ? Dims() : Dims{count});
  std::vector<Array>& inputs = workload.inputs;
  inputs[1] = Array::of_integers(DType::i32, {count}, sequences);
  inputs[2] = Array::of_integers(DType::i32, {count}, positions);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t page =
        inputs[3].at((sequences[i] * kPagesEach) + (positions[i] / kSlots)).integer;
    inputs[4].set(i, {.integer = (page * kSlots) + (positions[i] % kSlots)});
  }
  return workload;
}

/// A chunk of one sequence's prefill, between two that decode.
inline Workload mixed_step(const Graph& layer) {
  Dims sequences(27, 1);
  Dims positions;
  for (int64_t i = 0; i < 27; ++i) positions.push_back(60 + i);
  std::tie(sequences.front(), sequences.back(), positions.back()) = std::tuple(0, 2, 127);
  return decoder_step(layer, sequences, positions);
}

}  // namespace sunward::cases
