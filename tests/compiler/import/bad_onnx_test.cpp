#include <filesystem>
#include <fstream>
#include <random>

#include "compiler/import/onnx_fixture.h"

namespace sunward {
namespace {

namespace fs = std::filesystem;
using proto::AttributeProto;
using proto::TensorProto;
using testing::ElementsAre;

const std::string kLfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\n";

class BadOnnx : public OnnxTest {
 protected:
  BadOnnx() { input("x", {1, 2, 4}); }

  void add_small_network() {
    weight("w", TensorProto::FLOAT, {2, 2, 1}).set_raw_data(std::string(16, '\x3f'));
    integers("shape", {2}, {-1, 4});
    integers("rows", {2}, {1, 0});
    set_int(node("Conv", {"x", "w"}, "a"), "group", 1);
    node("Reshape", {"a", "shape"}, "b");
    set_int(node("Gather", {"b", "rows"}, "c"), "axis", 0);
    set_int(node("Softmax", {"c"}), "axis", 1);
  }
};

TEST_F(BadOnnx, OtherFilesAreNamedForWhatTheyAre) {
  EXPECT_THAT(refusal_of(""), mentions("model.onnx", "empty"));
  EXPECT_THAT(refusal_of("<html>Not found</html>"), mentions("not an ONNX model"));
  EXPECT_THAT(refusal_of("PK\3\4 archive"), mentions("zip", "torch.onnx.export"));
  EXPECT_THAT(refusal_of(kLfsPointer), mentions("Git LFS pointer", "git lfs pull"));
  EXPECT_THROW(import_onnx(folder.path() / "absent.onnx"), InputError);
  EXPECT_THROW(import_onnx(folder.path()), InputError);
}

TEST_F(BadOnnx, EveryTruncationIsRefused) {
  add_small_network();
  const std::string bytes = model.SerializeAsString();
  ASSERT_EQ(refusal_of(bytes), "accepted");
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_THAT(refusal_of(bytes.substr(0, size)), mentions("truncated", "again")) << size;
  }
}

TEST_F(BadOnnx, DamagedBytesGiveAGraphOrAnInputError) {
  add_small_network();
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string bytes = model.SerializeAsString();
    const size_t place = random() % bytes.size();
    bytes[place] = static_cast<char>(random() % (trial % 2 == 0 ? 256 : 8));
    EXPECT_NO_THROW(refusal_of(bytes)) << "trial " << trial;
  }
}

TEST_F(BadOnnx, EveryOperatorSurvivesOperandsThatDoNotFit) {
  integers("scalar", {}, {2});
  integers("list", {2}, {-1, INT64_MAX});
  weight("empty", TensorProto::FLOAT, {0, 2, 4});
  const Names operands = {"x", "scalar", "list", "empty", ""};
  proto::NodeProto& only = node("", {});
  std::mt19937 random(1);
  for (const std::string& op : supported_onnx_operators()) {
    only.set_op_type(op);
    for (int trial = 0; trial < 15; ++trial) {
      only.clear_input();
      for (int i = 0; i <= trial % 5; ++i) only.add_input(operands[random() % operands.size()]);
      EXPECT_NO_THROW(refusal()) << op << ", trial " << trial;
    }
  }
}

TEST_F(BadOnnx, BrokenGraphs) {
  node("Add", {"x", "a"});
  EXPECT_THAT(refusal(), mentions("nothing", "'a'"));
  proto::NodeProto& second = node("Neg", {"y"}, "a");
  EXPECT_THAT(refusal(), mentions("cycle"));
  second.set_output(0, "x");
  EXPECT_THAT(refusal(), mentions("'x' twice"));
}

TEST_F(BadOnnx, UnsupportedOperatorsAreListedTogether) {
  node("ImageDecoder", {"x"}, "a");
  node("ImageDecoder", {"a"}, "b");
  node("Thing\x1b", {"b"}).set_domain("com.example");
  const std::string message = refusal();
  EXPECT_THAT(message, mentions("'ImageDecoder' (2 nodes)", "com.example.Thing", "(1 node)"));
  EXPECT_EQ(message.find('\x1b'), std::string::npos);
}

TEST_F(BadOnnx, UnsupportedAttributesAreNamed) {
  proto::NodeProto& gelu = node("Gelu", {"x"});
  AttributeProto& attribute = add_attribute(gelu, "approximate", AttributeProto::STRING);
  attribute.set_s("sigmoid");
  EXPECT_THAT(refusal(), mentions("Gelu", "'approximate'", "'sigmoid'", "'tanh'"));
  attribute.set_type(AttributeProto::INT);
  EXPECT_THAT(refusal(), mentions("'approximate'", "type"));
  attribute.set_name("fast");
  EXPECT_THAT(refusal(), mentions("'fast'", "not supported"));
}

TEST_F(BadOnnx, WeightsThatDoNotMatchTheirDeclaration) {
  TensorProto& tensor = weight("y", TensorProto::FLOAT, {3});
  EXPECT_THAT(refusal(), mentions("'y'", "0 values", "takes 3"));
  tensor.set_raw_data("four");
  EXPECT_THAT(refusal(), mentions("'y'", "4 bytes", "takes 12"));
  tensor.set_dims(0, int64_t{1} << 50);
  EXPECT_THAT(refusal(), mentions("'y'", "limit"));
  tensor.set_data_type(TensorProto::STRING);
  EXPECT_THAT(refusal(), mentions("'y'", "STRING"));
}

TEST_F(BadOnnx, AHugeTensorIsRefusedWithoutBeingMade) {
  integers("shape", {2}, {int64_t{1} << 30, int64_t{1} << 30});
  node("ConstantOfShape", {"shape"});
  EXPECT_THAT(refusal(), mentions("ConstantOfShape", "limit"));
}

TEST_F(BadOnnx, AFunctionThatCallsItself) {
  add_node(function("F"), "F", {"in"}, "out");
  node("F", {"x"});
  EXPECT_THAT(refusal(), mentions("calls itself"));
}

TEST_F(BadOnnx, FunctionsThatMultiplyPastTheLimit) {
  for (int level = 0; level < 22; ++level) {
    proto::FunctionProto& twice = function("F" + std::to_string(level));
    const std::string inner = level == 0 ? "Neg" : "F" + std::to_string(level - 1);
    add_node(twice, inner, {"in"}, "half");
    add_node(twice, inner, {"half"}, "out");
  }
  node("F21", {"x"});
  EXPECT_THAT(refusal(), mentions("limit of 500000 nodes"));
}

TEST_F(BadOnnx, BranchesNestedPastTheLimit) {
  proto::GraphProto* body = &graph();
  for (int level = 1; level <= 200; ++level) {
    proto::NodeProto& choice = add_node(*body, "If", {"x"}, body->output(0).name());
    body = add_attribute(choice, "then_branch", AttributeProto::GRAPH).mutable_g();
    body->add_output()->set_name(std::to_string(level));
    if (level == 25 || level == 200) {
      EXPECT_THAT(refusal(), mentions("limit of 24 levels"));
    }
  }
}

TEST_F(BadOnnx, AnOpsetFromTheFuture) {
  model.mutable_opset_import(0)->set_version(1000);
  EXPECT_THAT(refusal(), mentions("opset 1000"));
}

/// The model, in a folder of its own, gives two floats that it keeps in "data".
class External : public OnnxTest {
 protected:
  External() : tensor(weight("y", TensorProto::FLOAT, {2})) {
    fs::create_directory(home);
    path = home / "model.onnx";
    tensor.set_data_location(TensorProto::EXTERNAL);
    tensor.add_external_data()->set_key("location");
    tensor.add_external_data()->set_key("offset");
    locate("data", 0);
  }

  void locate(const std::string& location, int64_t offset) {
    tensor.mutable_external_data(0)->set_value(location);
    tensor.mutable_external_data(1)->set_value(std::to_string(offset));
  }

  static void write_data(const Path& file, int64_t offset = 0) {
    const Array values = Array::of_reals(DType::f32, {2}, {1.5, -2});
    std::ofstream(file, std::ios::binary)
        .seekp(offset)
        .write(reinterpret_cast<const char*>(values.data()), values.byte_size());
  }

  TensorProto& tensor;
  Path home = folder.path() / "snapshot";
};

TEST_F(External, ReadsAtAnyOffset) {
  for (const int64_t offset : {int64_t{0}, int64_t{3}, int64_t{5} << 30}) {
    write_data(home / "data", offset);
    locate("data", offset);
    EXPECT_THAT(run(), ElementsAre(1.5, -2)) << offset;
  }
}

TEST_F(External, MissingShortOrAPointer) {
  EXPECT_THAT(refusal(), mentions("'y'", "data'", "missing"));
  write_data(home / "data");
  for (const int64_t offset : {int64_t{4}, int64_t{5} << 30, INT64_MAX}) {
    locate("data", offset);
    EXPECT_THAT(refusal(), mentions("'y'", "'data'", "cut short"));
  }
  locate("data", -4);
  EXPECT_THAT(refusal(), mentions("'-4'"));
  locate("data", 0);
  write_file(home / "data", kLfsPointer);
  EXPECT_THAT(refusal(), mentions("Git LFS pointer"));
}

TEST_F(External, NeverLeavesTheModelsFolder) {
  const Path neighbour = folder.path() / "snapshot-other";
  fs::create_directory(neighbour);
  write_data(neighbour / "data");
  fs::create_symlink(neighbour / "data", home / "link");
  fs::create_directory_symlink(neighbour, home / "linked");
  for (const std::string& location :
       Names{"../snapshot-other/data", neighbour / "data", "link", "linked/data"}) {
    locate(location, 0);
    EXPECT_THAT(refusal(), mentions("outside the model's folder")) << location;
  }
}

TEST_F(External, FollowsLinksIntoTheBlobsOfAHuggingFaceCache) {
  fs::create_directory(folder.path() / "blobs");
  write_data(folder.path() / "blobs" / "1111");
  fs::create_symlink("../blobs/1111", home / "data");
  EXPECT_THAT(refusal(), mentions("outside the model's folder"));
  fs::rename(path, folder.path() / "blobs" / "2222");
  fs::create_symlink("../blobs/2222", path);
  EXPECT_THAT(reals_of(interpret(import_onnx(path), {}).at(0)), ElementsAre(1.5, -2));
}

}  // namespace
}  // namespace sunward
