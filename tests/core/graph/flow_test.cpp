#include "sunward/core/graph/flow.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/ops/control.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/selection.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/core/graph/passes.h"
#include "sunward/core/graph/text.h"

namespace sunward {
namespace {

/// Through the text form, so that this tests it too.
std::vector<Dims> results_of(Builder b, const ops::Tensors& outputs,
                             const std::vector<Dims>& inputs) {
  for (size_t i = 0; i < outputs.size(); ++i) b.output(outputs[i], "y" + std::to_string(i));
  const Graph built = remove_dead_nodes(std::move(b).finish());
  validate(built);
  std::vector<Array> arrays;
  for (const TensorId id : built.inputs) {
    arrays.push_back(
        Array::of_integers(DType::i64, to_dims(built.tensor(id).shape), inputs[arrays.size()]));
  }
  std::vector<Dims> results;
  for (const Array& result : interpret(parse_graph(print_graph(built), "flow.graph"), arrays)) {
    Dims& values = results.emplace_back();
    for (int64_t i = 0; i < result.size(); ++i) values.push_back(result.at(i).integer);
  }
  return results;
}

Dims small_numbers(size_t count, int seed) {
  std::mt19937 random(seed);
  Dims values(count);
  for (int64_t& value : values) value = static_cast<int64_t>(random() % (seed + 1));
  return values;
}

TEST(FlowTest, SelectionsAgreeWithPlainLoops) {
  for (int seed = 0; seed < 6; ++seed) {
    const Dims x = small_numbers(9, seed);
    Dims nonzero;
    Dims repeated;
    Dims bins(std::ranges::max(x) + 1);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      if (x[i] != 0) nonzero.push_back(i);
      repeated.insert(repeated.end(), x[i], i);
      ++bins[x[i]];
    }
    Builder b;
    const TensorId input = b.input("x", DType::i64, {9});
    const ops::Tensors outputs{ops::nonzero_offsets(b, input),
                               ops::repeated_positions(b, input, std::nullopt),
                               ops::bincount(b, input, std::nullopt, 0)};
    EXPECT_THAT(results_of(b, outputs, {x}), testing::ElementsAre(nonzero, repeated, bins));
  }
}

TEST(FlowTest, DistinctRowsAreThoseOfAnOrderedMap) {
  const Dims x = small_numbers(60, 1);
  std::map<Dims, int64_t> seen;
  for (auto row = x.begin(); row != x.end(); row += 3) ++seen[{row, row + 3}];
  Dims rows;
  Dims counts;
  for (const auto& [row, count] : seen) {
    rows.insert(rows.end(), row.begin(), row.end());
    counts.push_back(count);
  }
  Builder b({.most_unrolled = 0});
  const ops::Unique found =
      ops::unique(b, b.input("x", DType::i64, {20, 3}), 0, ops::UniqueOrder::sorted);
  EXPECT_THAT(results_of(b, {found.values, found.counts}, {x}), testing::ElementsAre(rows, counts));
}

TEST(FlowTest, ALoopSwapsWhatItCarriesAndGrows) {
  Builder b;
  const TensorId x = b.input("x", DType::i64, {1});
  const TensorId y = b.input("y", DType::i64, {1});
  const auto fibonacci = [&](const Index&, const ops::Tensors& state) {
    const TensorId sum = ops::binary(b, state[0], state[1], Op::add);
    return ops::Turn{{state[1], sum, ops::concat(b, {state[2], sum}, 0)}, {state[0]}};
  };
  const ops::Turn whole = ops::loop(b, {x, y, y}, 40, std::nullopt, fibonacci);
  const auto results =
      results_of(b, {whole.carried[0], whole.carried[2], whole.collected[0]}, {{0}, {1}});
  Dims numbers{0, 1};
  while (numbers.size() < 42) numbers.push_back(numbers.back() + numbers[numbers.size() - 2]);
  EXPECT_THAT(results,
              testing::ElementsAre(Dims{numbers[40]}, Dims(numbers.begin() + 1, numbers.end()),
                                   Dims(numbers.begin(), numbers.end() - 2)));
}

TEST(FlowTest, IllFormedControlsAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"if c\nend", "in that order"},
      {"loop n < 3", "no 'end'"},
      {"loop n\nend", "no end"},
      {"measure n = c", "expects i64"},
      {"measure n = k\nmeasure n = k", "no other control"},
      {"z: i64[] = index(n)", "nothing has set it"},
      {"copy k to v", "not declared"},
      {"copy k to v\nvariable v: f32[]", "type or shape"},
  };
  for (const auto& [controls, cause] : cases) {
    const std::string text = "sunward graph 1\ncount n: 0 to 4\nc: bool[] = true\nk: i64[] = 2\n" +
                             controls + "\noutput k\n";
    EXPECT_THAT([&] { parse_graph(text, "bad.graph"); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace sunward
