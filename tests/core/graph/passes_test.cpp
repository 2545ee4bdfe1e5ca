#include "sunward/core/graph/passes.h"

#include <gmock/gmock.h>

#include "core/graph/brute_force.h"
#include "core/graph/random_graph.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using ::testing::HasSubstr;

std::string complaint(const Graph& graph) {
  try {
    validate(graph);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

Graph negation() {
  Builder b;
  const TensorId x = b.input("x", DType::f32, {4});
  const TensorId half = b.map({4}, [&](auto& at) { return -b.at(x, at); });
  b.output(b.map({4}, [&](auto& at) { return -b.at(half, at); }), "y");
  return std::move(b).finish();
}

TEST(Validate, NamesWhatIsWrong) {
  const auto after = [](const std::function<void(Graph&)>& damage) {
    Graph graph = negation();
    damage(graph);
    return complaint(graph);
  };
  EXPECT_EQ(complaint(negation()), "");
  EXPECT_THAT(after([](Graph& g) { std::swap(g.nodes[0], g.nodes[1]); }), HasSubstr("before"));
  EXPECT_THAT(after([](Graph& g) { g.nodes.push_back(g.nodes[0]); }), HasSubstr("twice"));
  EXPECT_THAT(after([](Graph& g) { g.tensors[0].type = DType::i32; }), HasSubstr("a load of 'x'"));
  EXPECT_THAT(after([](Graph& g) { g.tensors[0].shape = {2, 2}; }), HasSubstr("2 dimensions"));
  EXPECT_THAT(after([](Graph& g) { g.tensors[0].shape = {3}; }), HasSubstr("at i0 = 3"));
  EXPECT_THAT(after([](Graph& g) { g.tensors[0].shape = {-1}; }), HasSubstr("negative"));
  EXPECT_THAT(after([](Graph& g) { g.tensors[2].shape = {5}; }), HasSubstr("shape [5]"));
  EXPECT_THAT(after([](Graph& g) { g.nodes[0].axes[0].name = "j"; }), HasSubstr("not in scope"));
  EXPECT_THAT(after([](Graph& g) { g.nodes[0].kind = Scan{.dim = 1}; }), HasSubstr("dimension 1"));
  EXPECT_THAT(after([](Graph& g) { g.nodes[0].layers = {7}; }), HasSubstr("no layer 7"));
  EXPECT_THAT(after([](Graph& g) { g.outputs = {0}; }), HasSubstr("not computed"));
}

TEST(Validate, DistrustsTheRangeThatAnAxisClaims) {
  Graph graph = negation();
  graph.nodes[0].body = graph.at(0, {Index::axis("i0", 2) * 2});
  EXPECT_THAT(complaint(graph), HasSubstr("not in scope"));
}

TEST(Validate, AcceptsALoadExactlyWhenItStaysInside) {
  int accepted = 0;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    RandomGraphs random(seed);
    const int64_t size = random.between(1, 20);
    Builder b;
    const TensorId x = b.input("x", DType::f32, {size});
    const Axes axes = make_axes("i", random.shape(1, 3, 7));
    const Index index = random.index(indices_of(axes));
    const Predicate guard = random.predicate(indices_of(axes));
    b.map(extents_of(axes), [&](auto& /*at*/) { return b.graph().at(x, {index}, guard); });
    bool inside = true;
    brute_force::for_each_point(axes, [&](const brute_force::Point& point) {
      const int64_t value = brute_force::value_at(index, point);
      inside &= !brute_force::holds_at(guard, point) || (value >= 0 && value < size);
    });
    ASSERT_EQ(complaint(b.graph()).empty(), inside) << index.text() << " if " << guard.text();
    accepted += inside ? 1 : 0;
  }
  EXPECT_GT(accepted, 300);
  EXPECT_LT(accepted, 1200);
}

TEST(Validate, ProvesHugeLoadsWithoutVisitingThem) {
  constexpr int64_t kSize = int64_t{1} << 40;
  Builder b;
  const TensorId x = b.input("x", DType::f32, {kSize / 2});
  b.map({kSize}, [&](auto& at) {
    return b.graph().at(x, {(at[0] - 5) / 3}, Predicate::inside(at[0] - 5, kSize - 9));
  });
  EXPECT_EQ(complaint(b.graph()), "");
}

TEST(Specialize, FixesSizesAndChecksTheLoadsAgain) {
  Builder b;
  const Size seq = b.symbol("seq", {1, 100});
  const TensorId table = b.input("table", DType::f32, {8});
  b.output(b.map({seq}, [&](auto& at) { return b.at(table, at); }), "y");
  EXPECT_EQ(complaint(b.graph()), "");

  const Graph fixed = specialize(b.graph(), {{"seq", 8}});
  EXPECT_TRUE(fixed.symbols.empty());
  EXPECT_EQ(to_dims(fixed.tensor(fixed.outputs[0]).shape), Dims{8});
  EXPECT_THROW(specialize(b.graph(), {{"seq", 9}}), InputError);
  EXPECT_THAT([&] { specialize(b.graph(), {{"seq", 0}}); },
              testing::ThrowsMessage<InputError>(HasSubstr("from 1 to 100")));
  EXPECT_THAT([&] { specialize(b.graph(), {{"batch", 1}}); },
              testing::ThrowsMessage<InputError>(HasSubstr("it has 'seq'")));
}

TEST(RemoveDeadNodes, KeepsOnlyWhatOutputsNeed) {
  Builder b(negation());
  const TensorId unused = b.constant(Array(DType::f32, {4}));
  b.map({4}, [&](auto& at) { return b.at(unused, at); });
  const Graph graph = remove_dead_nodes(b.graph());
  EXPECT_EQ(graph.nodes.size(), 2);
  EXPECT_FALSE(graph.tensor(unused).data);
  EXPECT_EQ(complaint(graph), "");
}

}  // namespace
}  // namespace sunward
