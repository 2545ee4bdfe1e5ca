#include "core/graph/random_graph.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/text.h"
#include "support/expect_close.h"
#include "support/random_model.h"
#include "tuning/optimize/compiled.h"

namespace sunward {
namespace {

using cases::RandomModel;

TEST(RandomModels, MatchTheInterpreter) {
  for (int seed = 0; seed < (whole_sweeps() ? 200 : 6); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomModel(seed, RandomModel::Sizes::fixed).build();
    const std::vector<Array> inputs = cases::random_inputs(graph);
    expect_close(compile_and_run(graph, inputs), interpret(graph, inputs));
  }
}

TEST(RandomModels, MatchItAcrossTheirRanges) {
  std::mt19937 random(5);
  for (int seed = 0; seed < (whole_sweeps() ? 100 : 6); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomModel(seed, RandomModel::Sizes::ranges).build();
    const TemporaryFolder folder;
    ASSERT_NO_THROW(optimize(graph, options_for(graph, {}, "native"), folder.path()));
    const Model model(folder.path());
    for (int call = 0; call < 5; ++call) {
      const Graph fixed = specialize(graph, cases::random_sizes(graph, random));
      const std::vector<Array> inputs = cases::random_inputs(fixed);
      expect_close(model.run(inputs), interpret(fixed, inputs));
    }
  }
}

// Their sorts and comparisons can tie, so only the judge, which allows for that, can say.
TEST(RandomGraphs, OfEveryKindOfNodePassTheJudge) {
  for (int seed = 0; seed < (whole_sweeps() ? 200 : 6); ++seed) {
    const Graph graph = remove_dead_nodes(RandomGraphs(seed).graph(5));
    const TemporaryFolder folder;
    EXPECT_NO_THROW(optimize(graph, options_for(graph, {}, "native"), folder.path()))
        << seed << "\n"
        << print_graph(graph);
  }
}

TEST(States, GiveTheSameInPlaceAsIntoNewMemory) {
  const Graph graph = parse_graph(R"(sunward graph 1
input cache: f32[4, 3]
input row: f32[3]
input at: i64[]
written: f32[4, 3] = scatter(j < 3) cache[at[], i64(j)] <- row[j]
total: f32[j < 3] = sum(i < 4) written[i, j]
mirrored: f32[j < 3] = row[j] + row[2 - j]
output total
output written updates cache
output mirrored updates row
)",
                                  "test.graph");
  const std::vector<Array> inputs{cases::Maker().random(DType::f32, {4, 3}, -1, 1),
                                  Array::of_reals(DType::f32, {3}, {1, 2, 4}),
                                  Array::of_integers(DType::i64, {}, {2})};
  const std::vector<Array> expected = interpret(graph, inputs);
  const TemporaryFolder folder;
  optimize(graph, options_for(graph, inputs, "native"), folder.path());
  const Model model(folder.path());
  expect_close(model.run(inputs), expected);
  const std::vector<Array> outputs = model.run(inputs, Model::States::update);
  expect_close({outputs[0], inputs[0], inputs[1]}, expected);
}

TEST(Examples, ThatTheArtifactDoesNotReproduceAreRefused) {
  const auto [graph, inputs] = cases::instantiate("thin_products");
  OptimizeOptions options = options_for(graph, inputs, "native");
  options.examples = {{"the oracle", inputs, interpret(graph, inputs)}};
  EXPECT_LT(optimize(graph, options, TemporaryFolder().path()).framework_error.value(), 1e-5);
  const Array& wrong = options.examples[0].outputs[0];
  wrong.set(77, {.real = wrong.real_at(77) + 0.02});
  EXPECT_THROW(optimize(graph, options, TemporaryFolder().path()), VerificationError);
}

}  // namespace
}  // namespace sunward
