#include <algorithm>

#include "compiler/import/onnx_fixture.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

using proto::AttributeProto;
using proto::TensorProto;
using testing::DoubleNear;
using testing::ElementsAre;

Shape output_shape(const Graph& graph) { return graph.tensor(graph.outputs.at(0)).shape; }

Size symbol(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.symbols, name, &SizeSymbol::name);
  return Index::symbol(found->variable, found->range);
}

TEST_F(OnnxTest, SortsNodesAndDropsDeadOnes) {
  input("x", {2});
  node("Neg", {"a"}).set_name("flip");
  node("NoSuchOperator", {"x"}, "unused");
  node("Relu", {"x"}, "a");
  EXPECT_THAT(run({Array::of_reals(DType::f32, {2}, {-1, 2})}), ElementsAre(0, -2));
  const Graph imported = import();
  ASSERT_EQ(imported.layers.size(), 2U);
  EXPECT_EQ(imported.layers[0].name, "a");
  EXPECT_EQ(imported.layers[1].name, "flip");
  EXPECT_EQ(imported.layers[1].operation, "Neg");
}

TEST_F(OnnxTest, AWeightListedAsAnInputIsAConstant) {
  input("w", {1});
  weight("w", TensorProto::FLOAT, {1}).add_float_data(3);
  node("Neg", {"w"});
  EXPECT_THAT(run(), ElementsAre(-3));
}

TEST_F(OnnxTest, ReadsEveryStorageField) {
  weight("a", TensorProto::DOUBLE, {1}).add_double_data(0.5);
  weight("b", TensorProto::INT8, {1}).add_int32_data(-7);
  weight("c", TensorProto::FLOAT16, {1}).add_int32_data(0x4200);
  weight("d", TensorProto::UINT32, {1}).add_uint64_data(4'000'000'000);
  weight("e", TensorProto::BOOL, {1}).set_raw_data("\xff");
  weight("f", TensorProto::INT16, {1}).set_raw_data("\x01\x02");
  Names parts;
  for (const std::string name : {"a", "b", "c", "d", "e", "f"}) {
    set_int(node("Cast", {name}, parts.emplace_back(name + "64")), "to", TensorProto::DOUBLE);
  }
  set_int(node("Concat", parts), "axis", 0);
  EXPECT_THAT(run(), ElementsAre(0.5, -7, 3, 4e9, 1, 513));
  EXPECT_EQ(reals_of(interpret(import({.only_counted = true}), {}).at(0)), run());
}

TEST_F(OnnxTest, ReadsSparseWeights) {
  proto::SparseTensorProto& sparse = *graph().add_sparse_initializer();
  integers("y", {2}, {5, 6});
  integers("", {2, 2}, {0, 1, 1, 0});
  *sparse.mutable_values() = graph().initializer(0);
  *sparse.mutable_indices() = graph().initializer(1);
  graph().clear_initializer();
  sparse.add_dims(2);
  sparse.add_dims(2);
  EXPECT_THAT(run(), ElementsAre(0, 5, 6, 0));
  sparse.mutable_indices()->set_int64_data(0, 2);
  EXPECT_THAT(refusal(), mentions("sparse", "outside"));
}

TEST_F(OnnxTest, ReshapeCopiesZeros) {
  input("x", {4, 6});
  integers("shape", {3}, {0, 2, 3});
  node("Reshape", {"x", "shape"});
  EXPECT_EQ(output_shape(import()), (Shape{4, 2, 3}));
}

TEST_F(OnnxTest, SoftmaxFollowsTheOpset) {
  input("x", {1, 2, 5});
  set_int(node("Softmax", {"x"}), "axis", 1);
  const Array zeros(DType::f32, {1, 2, 5});
  EXPECT_THAT(run({zeros}).at(0), DoubleNear(0.5, 1e-7));
  model.mutable_opset_import(0)->set_version(11);
  EXPECT_THAT(run({zeros}).at(0), DoubleNear(0.1, 1e-7));
}

TEST_F(OnnxTest, SymbolsPassThroughShapeArithmetic) {
  input("x", {"n", 1});
  integers("first", {1}, {0});
  integers("open", {1}, {-1});
  weight("half", TensorProto::FLOAT, {}).add_float_data(0.5);
  node("Shape", {"x"}, "shape");
  node("Gather", {"shape", "first"}, "n");
  set_int(node("Cast", {"n"}, "real"), "to", TensorProto::FLOAT);
  node("Mul", {"real", "half"}, "scaled");
  node("Ceil", {"scaled"}, "whole");
  set_int(node("Cast", {"whole"}, "width"), "to", TensorProto::INT64);
  set_int(node("Concat", {"open", "width"}, "wanted"), "axis", 0);
  node("Equal", {"wanted", "open"}, "is_open");
  node("Where", {"is_open", "shape", "wanted"}, "target");
  node("Expand", {"x", "target"});
  const Graph imported = import({.dims = {{"n", {1, 64}}}});
  const Size n = symbol(imported, "n");
  EXPECT_EQ(output_shape(imported), (Shape{n, (n + 1) / 2}));
  EXPECT_EQ(imported.nodes.size(), 1U);
  const Array x = Array::of_reals(DType::f32, {3, 1}, {1, 2, 3});
  EXPECT_THAT(reals_of(interpret(specialize(imported, {{"n", 3}}), {x}).at(0)),
              ElementsAre(1, 1, 2, 2, 3, 3));
}

TEST_F(OnnxTest, EvaluatesLargerConstantSubgraphsOnDemand) {
  integers("count", {1}, {1000});
  node("ConstantOfShape", {"count"}, "zeros");
  node("Exp", {"zeros"}, "ones");
  node("ReduceSum", {"ones"}, "sum");
  set_int(node("Cast", {"sum"}, "shape"), "to", TensorProto::INT64);
  node("ConstantOfShape", {"shape"});
  EXPECT_EQ(output_shape(import()), Shape{1000});
}

TEST_F(OnnxTest, TakesTheBranchThatShapesDecide) {
  input("x", {"n"});
  integers("four", {}, {4});
  proto::NodeProto& choice = node("If", {"short"});
  for (const auto& [name, op] :
       {std::pair{"then_branch", "Neg"}, {"else_branch", "ImageDecoder"}}) {
    proto::GraphProto& branch = *add_attribute(choice, name, AttributeProto::GRAPH).mutable_g();
    add_node(branch, op, {"late"}, "result");
    branch.add_output()->set_name("result");
  }
  node("Size", {"x"}, "n");
  node("Less", {"n", "four"}, "short");
  node("Abs", {"x"}, "late");
  const Array x = Array::of_reals(DType::f32, {2}, {-1, 2});
  EXPECT_THAT(reals_of(interpret(import({.dims = {{"n", {2, 2}}}}), {x}).at(0)),
              ElementsAre(-1, -2));
  EXPECT_THAT(refusal({.dims = {{"n", {5, 9}}}}), mentions("'ImageDecoder'"));
  EXPECT_THAT(refusal({.dims = {{"n", {1, 9}}}}), mentions("'ImageDecoder'"));
}

TEST_F(OnnxTest, InlinesFunctionsWithTheirAttributes) {
  proto::FunctionProto& leak = function("Leak");
  add_attribute(add_node(leak, "LeakyRelu", {"in"}, "out"), "alpha", AttributeProto::FLOAT)
      .set_ref_attr_name("slope");
  AttributeProto& fallback = *leak.add_attribute_proto();
  fallback.set_name("slope");
  fallback.set_type(AttributeProto::FLOAT);
  fallback.set_f(0.5);
  input("x", {1});
  node("Leak", {"x"}, "a");
  add_attribute(node("Leak", {"a"}), "slope", AttributeProto::FLOAT).set_f(0.25);
  EXPECT_THAT(run({Array::of_reals(DType::f32, {1}, {-8})}), ElementsAre(-1));
  EXPECT_EQ(import().layers.at(0).name, "a/out");
}

TEST_F(OnnxTest, ImportsALongChainWrittenBackwards) {
  constexpr int kLength = 20'000;
  input("0", {100});
  node("Neg", {std::to_string(kLength - 1)});
  for (int i = kLength - 1; i > 0; --i) node("Neg", {std::to_string(i - 1)}, std::to_string(i));
  EXPECT_EQ(std::ssize(import().nodes), kLength);
}

class Dimensions : public OnnxTest {
 protected:
  Dimensions() {
    input("x", {"", "seq", 3});
    input("mask", {"past len", "seq + 1"});
    node("Relu", {"x"});
  }
};

TEST_F(Dimensions, AllOpenOnesAreListedAsFlags) {
  EXPECT_THAT(refusal({.dims = {{"seq", {4, 4}}}}),
              mentions("--dim x.0=N --dim 'past len=N' with"));
}

TEST_F(Dimensions, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT(refusal({.dims = {{"batch", {1, 1}}}}), mentions("'batch'", "'x.0', 'seq'"));
  EXPECT_THAT(refusal({.input_dims = {{"z", {1}}}}), mentions("'z'", "'x', 'mask'"));
}

TEST_F(Dimensions, ComeFromFlagsRealInputsAndFormulas) {
  const Graph imported = import(
      {.dims = {{"seq", {1, 8}}, {"past len", {5, 5}}}, .positional_input_dims = {{2, 4, 3}}});
  const Size seq = symbol(imported, "seq");
  EXPECT_EQ(output_shape(imported), (Shape{2, seq, 3}));
  EXPECT_EQ(imported.tensor(imported.inputs.at(1)).shape, (Shape{5, seq + 1}));
}

TEST_F(Dimensions, ConflictsAreRefused) {
  EXPECT_THAT(refusal({.input_dims = {{"x", {2, 4, 5}}}}), mentions("[2, 4, 5]", "[x.0, seq, 3]"));
  EXPECT_THAT(refusal({.input_dims = {{"x", {2, 4}}}}), mentions("[2, 4]", "[x.0, seq, 3]"));
  EXPECT_THAT(refusal({.dims = {{"seq", {1, 3}}}, .input_dims = {{"x", {2, 4, 3}}}}),
              mentions("'seq' is 1 to 3", "agree"));
  EXPECT_THAT(refusal({.dims = {{"seq", {3, 1}}}}), mentions("3:1", "MIN <= MAX"));
  EXPECT_THAT(refusal({.positional_input_dims = {{1}, {1}, {1}}}), mentions("3 inputs", "takes 2"));
}

}  // namespace
}  // namespace sunward
