// Every operation, type and kind of node, and sizes with ranges, on both devices that run here.

#include <gmock/gmock.h>

#include <cmath>

#include "compiler/devices/devices.h"
#include "core/graph/random_graph.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/text.h"
#include "support/expect_close.h"
#include "support/random_model.h"

namespace sunward {
namespace {

class Graphs : public testing::TestWithParam<Target> {
 protected:
  Graphs() {
    if (GetParam() == Target::cuda) use_cuda_host();
  }

  static OptimizeOptions options(const Graph& graph, const std::vector<Array>& inputs = {}) {
    return options_on(GetParam(), graph, inputs);
  }
  static int seeds(int few) { return whole_sweeps() ? 60 : few; }

  /// One kernel, whose row i is formula i of the two inputs. It must be within `share` of each
  /// value.
  static void expect_right(const Array& a, const Array& b,
                           const std::function<std::vector<Expr>(Expr, Expr)>& formulas,
                           double share) {
    Builder builder;
    builder.begin_layer("formulas", "Case");
    const TensorId x = builder.input("a", a.type(), {a.size()});
    const TensorId y = builder.input("b", b.type(), {a.size()});
    const auto count = std::ssize(formulas(builder.at(x, {0}), builder.at(y, {0})));
    builder.output(builder.map({count, a.size()},
                               [&](const Indices& at) {
                                 const std::vector<Expr> rows =
                                     formulas(builder.at(x, {at[1]}), builder.at(y, {at[1]}));
                                 Expr value = rows.back();
                                 for (int64_t row = count - 1; row-- > 0;)
                                   value = select(test(Predicate::at_least(row, at[0])), rows[row],
                                                  value);
                                 return value;
                               }),
                   "y");
    const Graph graph = std::move(builder).finish();
    const Array got = optimize_and_run(graph, options(graph, {a, b}), {a, b})[0];
    const Array wanted = interpret(graph, {a, b})[0];
    for (int64_t i = 0; i < got.size(); ++i) {
      const double want = wanted.real_at(i);
      const bool is_right = is_float(got.type())
                                ? got.real_at(i) == want ||
                                      (std::isnan(want) && std::isnan(got.real_at(i))) ||
                                      std::abs(got.real_at(i) - want) <= share * std::abs(want)
                                : got.at(i).integer == wanted.at(i).integer;
      ASSERT_TRUE(is_right) << name_of(a.type()) << ", formula " << i / a.size() << " of "
                            << a.real_at(i % a.size()) << " and " << b.real_at(i % a.size())
                            << " is " << got.real_at(i) << ", not " << want;
    }
  }
};

std::vector<Expr> every_operation(const Expr& a, const Expr& b) {
  std::vector<Expr> results;
  for (int code = 0; code <= static_cast<int>(Op::shift_right); ++code) {
    const auto op = static_cast<Op>(code);
    if (is_float(a.type()) ? info(op).on_reals == nullptr : info(op).on_integers == nullptr)
      continue;
    results.push_back(cast(info(op).arity == 1 ? apply(op, a) : apply(op, a, b), a.type()));
  }
  return results;
}

TEST_P(Graphs, EveryOperationIsRightAtTheEdges) {
  const std::vector<double> edges{0, 1, -1, 0.5, -2.5, 3, 7, 64, -9e18, 9e18, INFINITY, NAN};
  std::vector<double> a;
  std::vector<double> b;
  for (size_t i = 0; i < edges.size() * edges.size(); ++i) {
    a.push_back(edges[i / edges.size()]);
    b.push_back(edges[i % edges.size()]);
  }
  std::vector<DType> types{DType::f32, DType::i32, DType::u64};
  if (whole_sweeps())
    types.insert(types.end(),
                 {DType::f64, DType::i64, DType::i16, DType::i8, DType::u32, DType::u8});
  for (const DType type : types) {
    expect_right(Array::of_reals(type, {std::ssize(a)}, a),
                 Array::of_reals(type, {std::ssize(b)}, b), every_operation, 2e-6);
  }
}

TEST_P(Graphs, CastsThroughEveryTypeAreExact) {
  std::vector<double> values{0, INFINITY, -INFINITY, NAN, 2049, 70000, 65519, 464, 3e9, -1e20};
  for (int i = -500; i < 502; ++i) values.push_back(std::ldexp(i % 32, (std::abs(i) / 16) - 22));
  const Array x = Array::of_reals(DType::f32, {std::ssize(values)}, values);
  const auto round_trips = [](const Expr& a, const Expr&) {
    std::vector<Expr> results;
    for (int type = 0; type <= static_cast<int>(DType::boolean); ++type)
      results.push_back(cast(cast(a, static_cast<DType>(type)), DType::f32));
    return results;
  };
  expect_right(x, x, round_trips, 0);
}

TEST_P(Graphs, OfEveryKindOfNodePassTheJudge) {
  for (int seed = 0; seed < seeds(3); ++seed) {
    const Graph graph = remove_dead_nodes(RandomGraphs(seed).graph(5));
    EXPECT_EQ(failure_of([&] { judge_once(graph, options(graph)); }), std::nullopt)
        << seed << "\n"
        << print_graph(graph);
  }
}

TEST_P(Graphs, WithRangesAreRightAtAnySize) {
  std::mt19937 random(5);
  for (int seed = 0; seed < seeds(2); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = cases::RandomModel(seed, cases::RandomModel::Sizes::ranges).build();
    auto setup = make_setup(options(graph), 1);
    const TemporaryFolder folder;
    build_with(graph, *setup.backend, setup.hardware, wandering(seed % 3, random), folder.path());
    const Model model(folder.path());
    for (int call = 0; call < 4; ++call) {
      const Graph fixed = specialize(graph, cases::random_sizes(graph, random));
      const std::vector<Array> inputs = cases::random_inputs(fixed);
      expect_close(model.run(inputs), interpret(fixed, inputs));
    }
  }
}

TEST_P(Graphs, KeepStateAndRefuseAnIndexOutOfRange) {
  const Graph graph = parse_graph(R"(sunward graph 1
input cache: f32[4, 3]
input row: f32[3]
input at: i64[]
written: f32[4, 3] = scatter(j < 3) cache[at[], i64(j)] <- row[j]
total: f32[j < 3] = sum(i < 4) written[i, j]
output total
output written updates cache
)",
                                  "test.graph");
  const std::vector<Array> inputs{cases::Maker().random(DType::f32, {4, 3}, -1, 1),
                                  Array::of_reals(DType::f32, {3}, {1, 2, 4}),
                                  Array::of_integers(DType::i64, {}, {2})};
  const std::vector<Array> expected = interpret(graph, inputs);
  const TemporaryFolder folder;
  optimize(graph, options(graph, inputs), folder.path());
  const Model model(folder.path());
  EXPECT_THROW(model.run({inputs[0], inputs[1], Array::of_integers(DType::i64, {}, {4})}),
               InputError);
  expect_close({model.run(inputs, Model::States::update)[0], inputs[0]}, expected);
}

TEST_P(Graphs, RefuseDataThatBreaksARequirement) {
  Builder builder;
  builder.begin_layer("checked", "Case");
  const TensorId x = builder.input("x", DType::f32, {3});
  const auto is_small = [&](const Indices& at) {
    return apply(Op::less, builder.at(x, at), constant(DType::f32, 9.0));
  };
  builder.require(builder.map({3}, is_small), "x is too large");
  builder.output(builder.map({3}, [&](const Indices& at) { return -builder.at(x, at); }), "y");
  const Graph graph = std::move(builder).finish();
  const Array small = Array::of_reals(DType::f32, {3}, {1, 2, 3});
  const Array large = Array::of_reals(DType::f32, {3}, {1, 20, 3});
  const TemporaryFolder folder;
  optimize(graph, options(graph, {small}), folder.path());
  const Model model(folder.path());
  // The later calls replay a graph on CUDA.
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_THAT([&] { model.run({large}); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr("x is too large")));
    EXPECT_EQ(model.run({small})[0].real_at(1), -2);
  }
}

TEST_P(Graphs, AttentionGivesZerosForARowThatSeesNothing) {
  const auto [graph, inputs] =
      cases::instantiate({"masked", [](cases::Maker& m) -> cases::Outputs {
                            const TensorId x = m.in({1, 1, 9, 4});
                            const TensorId mask = m.in({9, 9}, DType::boolean);
                            for (int64_t i = 0; i < 81; ++i)
                              m.inputs.back().set(i, {.integer = i / 9 != 4 && i % 4 != 0 ? 1 : 0});
                            return {ops::attention(m, x, x, x, {.mask = mask}).result};
                          }});
  ASSERT_EQ(make_device_plan(graph, 1, 1).groups.at(0).family, Family::attention);
  const std::vector<Array> outputs = optimize_and_run(graph, options(graph, inputs), inputs);
  expect_close(outputs, interpret(graph, inputs));
  EXPECT_EQ(outputs[0].real_at(4 * 4), 0);
}

INSTANTIATE_TEST_SUITE_P(OpenCl, Graphs, testing::Values(Target::opencl));
INSTANTIATE_TEST_SUITE_P(CudaHost, Graphs, testing::Values(Target::cuda));

}  // namespace
}  // namespace sunward
