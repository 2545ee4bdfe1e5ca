// Integers from data: their text, their checks, and the operators on them against plain loops.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <set>

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/text.h"
#include "sunward/error.h"
#include "support/cases.h"

namespace sunward {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Graph with_lengths(const std::string& nodes) {
  return parse_graph(
      "sunward graph 1\nsize n: 1 to 4\ninput x: f32[2, 4]\ninput lengths: i32[2] in 0..4\ninput "
      "more: f32[n]\n" +
      nodes + "\noutput y");
}

std::vector<Array> run_with_lengths(const Graph& graph, const Dims& lengths) {
  return interpret(specialize(graph, {{"n", 1}}),
                   {Array::of_reals(DType::f32, {2, 4}, {1, 2, 4, 8, 16, 32, 64, 128}),
                    Array::of_integers(DType::i32, {2}, lengths), Array(DType::f32, {1})});
}

TEST(Tables, GiveExtentsConditionsAndAddresses) {
  for (const auto& [node, expected] : std::vector<std::pair<std::string, std::vector<double>>>{
           {"y: f32[b < 2] = sum(k < lengths[b]) x[b, k]", {7, 0}},
           {"y: f32[b < 2] = sum(k < 4) x[b, k] where k >= lengths[b]", {8, 240}},
           {"y: f32[b < 2] = x[b, min(lengths[b], 3)]", {8, 16}},
           {"y: f32[b < 2] = x[0, min(lengths[min(lengths[b], 1)], 3)]", {1, 8}}}) {
    const Graph graph = with_lengths(node);
    for (const Graph& own : {graph, parse_graph(print_graph(graph))}) {
      const Array y = run_with_lengths(own, {3, 0})[0];
      EXPECT_EQ(std::vector({y.real_at(0), y.real_at(1)}), expected) << node;
    }
  }
}

TEST(Tables, AreRefusedWhereTheyCouldLeadOutside) {
  for (const auto& [node, words] : std::vector<std::pair<std::string, std::string>>{
           {"y: f32[b < 2] = x[b, lengths[b]]", "may be outside"},
           {"y: f32[b < 2] = more[min(lengths[b], 3)]", "may be outside"},
           {"y: f32[b < 3] = x[0, min(lengths[b], 3)]", "outside the table"},
           {"y: f32[b < lengths[0]] = x[0, 0]", "cannot read a table"},
           {"y: f32[b < 2] = x[0, b / lengths[0]]", "divided by data"},
           {"input other: f32[2] in 0..1", "only i32 and i64"},
           {"input other: i32[2] in 3..1", "the lower first"},
           {"input other: i32[2] in 0..1 example sorted", "ascending"}}) {
    EXPECT_THAT([&text = node] { with_lengths(text); }, ThrowsMessage<InputError>(HasSubstr(words)))
        << node;
  }
  EXPECT_THAT(
      [] { run_with_lengths(with_lengths("y: f32[b < 2] = sum(k < lengths[b]) x[b, k]"), {1, 5}); },
      ThrowsMessage<InputError>(HasSubstr("'lengths' has a value outside its range 0..4")));
}

TEST(Tables, HaveExamplesOfTheDeclaredKind) {
  using enum ValueRange::Example;
  const auto draw = [](const ValueRange& values) {
    const Array array = example_values(DType::i32, {20}, values, 3);
    Dims numbers;
    for (int64_t i = 0; i < array.size(); ++i) numbers.push_back(array.at(i).integer);
    EXPECT_THAT(numbers, testing::Each(testing::AllOf(testing::Ge(values.range.min),
                                                      testing::Le(values.range.max))));
    return numbers;
  };
  EXPECT_TRUE(std::ranges::is_sorted(draw({{-5, 90}, ascending})));
  const Dims pages = draw({{3, 24}, distinct});
  EXPECT_EQ(std::set(pages.begin(), pages.end()).size(), 20);
  const Dims sizes = draw({{1, 100}, total, 100});
  EXPECT_EQ(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), 100);
}

TEST(PagedAttention, IsASoftmaxOverEachTokensOwnKeys) {
  constexpr int64_t kHeads = 3;
  constexpr int64_t kWidth = 12;
  constexpr int64_t kSlots = 4;
  const auto [graph, in] = cases::instantiate("paged_window_in_parts");
  const Array y = interpret(graph, in)[0];
  for (int64_t row = 0; row < y.size() / kWidth; ++row) {
    const int64_t last = in[4].at(row / kHeads).integer;
    std::vector<double> sums(kWidth);
    double total = 0;
    for (int64_t key = std::max<int64_t>(last - 22, 0); key <= last; ++key) {
      const int64_t page = in[5].at((in[3].at(row / kHeads).integer * 10) + (key / kSlots)).integer;
      double score = 0;
      for (int64_t d = 0; d < kWidth; ++d)
        score += in[0].real_at((row * kWidth) + d) *
                 in[1].real_at((((page * kWidth) + d) * kSlots) + (key % kSlots));
      const double weight = std::exp(5 * std::tanh(score / std::sqrt(kWidth) / 5));
      total += weight;
      for (int64_t c = 0; c < kWidth; ++c)
        sums[c] += weight * in[2].real_at((((page * kSlots) + (key % kSlots)) * kWidth) + c);
    }
    for (int64_t c = 0; c < kWidth; ++c)
      ASSERT_NEAR(y.real_at((row * kWidth) + c), sums[c] / total, 1e-6);
  }
}

TEST(GroupedProduct, AndItsGradientsAreThoseOfEachGroup) {
  const auto [graph, in] = cases::instantiate("grouped_with_gradients");
  const auto& [x, w, dy] = std::tie(in[1], in[2], in[3]);
  std::vector<std::vector<double>> expected{
      std::vector<double>(dy.size()), std::vector<double>(x.size()), std::vector<double>(w.size())};
  for (int64_t group = 0, row = 0; group < 4; ++group) {
    for (const int64_t end = row + in[0].at(group).integer; row < end; ++row) {
      for (int64_t i = 0; i < 200; ++i) {
        const auto [at_x, at_w, at_y] =
            std::tuple((row * 10) + (i / 20), (group * 200) + i, (row * 20) + (i % 20));
        expected[0][at_y] += x.real_at(at_x) * w.real_at(at_w);
        expected[1][at_x] += dy.real_at(at_y) * w.real_at(at_w);
        expected[2][at_w] += x.real_at(at_x) * dy.real_at(at_y);
      }
    }
  }
  const std::vector<Array> found = interpret(graph, in);
  for (size_t i = 0; i < found.size(); ++i) {
    for (int64_t j = 0; j < found[i].size(); ++j)
      ASSERT_NEAR(found[i].real_at(j), expected[i][j], 1e-6);
  }
}

}  // namespace
}  // namespace sunward
