#include "sunward/core/graph/text.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "core/graph/random_graph.h"
#include "sunward/core/base/npy.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/passes.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string kHeader = "sunward graph 1\n";

std::string complaint(const std::string& text, const Path& origin = "m.graph") {
  try {
    parse_graph(text, origin);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

/// The complaint about one statement on line 3, below an input `x`.
std::string complaint_about(const std::string& statement) {
  return complaint(kHeader + "input x: f32[4]\n" + statement + "\noutput y\n");
}

std::vector<double> result_of(const std::string& statements) {
  const Array y = interpret(parse_graph(kHeader + statements + "\noutput y"), {})[0];
  std::vector<double> values(y.size());
  for (int64_t i = 0; i < y.size(); ++i) values[i] = y.real_at(i);
  return values;
}

TEST(GraphText, PrintsWhatItReads) {
  const std::string text = kHeader + R"(size size0 "seq": 1 to 512
input ids: i64[size0]
input t1 "a \"name\"\x0a\xff": f16[size0, 4]
layer "embed é" Gather
  const table: f16[3, 1] = [0.099975586, -inf, 65504.0]
  t3: f16[i0 < size0, i1 < 4] = table[@ids[i0 - 1 if i0 - 1 >= 0], 0] * (t1[i0, i1] - 0.1)
layer "" "aten::sort"
  t4: i64[i0 < size0, i1 < 2] = argsort(i1 < 4 descending) t3[i0, i1]
  t5: f16[i0 < size0] = max(r0 < size0) t3[r0, (i0 + r0) % 4] where i0 - r0 >= 0
layers 0, 1
  t6: f16[i0 < size0] = scan sum(i0) select(not t5[i0] < 1.0 and holds(i0 - 2 >= 0), f16(1.0), f16(nan))
layers
output: f16[size0] = scatter max(i0 < 1) t6[t4[0, 1]] <- f16(index(size0))
const big: u64[] = [18446744073709551615]
output output
)";
  EXPECT_EQ(print_graph(parse_graph(text)), text);
  EXPECT_EQ(parse_graph(text).tensor(1).name, "a \"name\"\n\xff");
  EXPECT_THAT(print_graph(parse_graph(text), {.largest_constant = 2}), HasSubstr("1] = elided"));
}

TEST(GraphText, RandomGraphsSurviveARoundTrip) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    const Graph graph = RandomGraphs(seed).graph(5);
    const std::string text = print_graph(graph);
    const Graph read = parse_graph(text);
    ASSERT_EQ(print_graph(read), text);
    ASSERT_TRUE(std::ranges::equal(read.tensor(1).data->bytes(), graph.tensor(1).data->bytes()));
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      ASSERT_TRUE(read.nodes[i].expressions() == graph.nodes[i].expressions()) << text;
      ASSERT_EQ(read.nodes[i].layers, graph.nodes[i].layers);
    }
  }
}

TEST(GraphText, FormulasMeanWhatTheySay) {
  EXPECT_THAT(result_of("y: f32[] = 2 - 3 * -4 / 8 - 1"), ElementsAre(2.5));
  EXPECT_THAT(result_of("y: i64[i < 3] = index((i - 1) / 2) * 10 + rem(-i, 2)"),
              ElementsAre(-10, -1, 0));
  EXPECT_THAT(result_of("y: bool[i < 4] = i != 1 and not i > 2 or false"), ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(result_of("y: i32[i < 4] = sum(k < 9) 1 where i < k <= 2 * i"),
              ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(result_of("const a: f32[2] = [5, 7]\ny: f32[i < 3] = max(a[i - 1 if i >= 1], 1)"),
              ElementsAre(1, 5, 7));
}

TEST(GraphText, RandomConstantsFollowTheDocumentedGenerator) {
  // SplitMix64 from the seed 0 starts 0xe220a8397b1dcdaf, 0x6e789e6aa1b965f4.
  EXPECT_THAT(result_of("const a: i64[2] = random(0, 0, 65536)\ny: i64[i < 2] = a[i]"),
              ElementsAre(0xe220, 0x6e78));
}

TEST(GraphText, OddWhitespaceReadsAsClean) {
  const std::string clean = kHeader + "input x: f32[4]\ny: f32[i < 4] = -x[i]\noutput y\n";
  const std::string odd =
      "\xEF\xBB\xBFsunward graph 1 \r\n\r\n# note\r\tinput\tx: f32[\r\n4,\r\n]\t\r\n"
      "y: f32[i<4] =  # more\r\n\t-x[i]\r\noutput y";
  EXPECT_EQ(print_graph(parse_graph(odd)), print_graph(parse_graph(clean)));
}

TEST(GraphText, ErrorsGiveTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"y: f32[i < 5] = x[i]", "outside dimension 0 of 'x', of size 4 at i = 4"},
      {"y: f32[i < 4] = z[i]", "'z' is not defined"},
      {"y: f32[i < 4] = y[i]", "'y' is not defined"},
      {"y: f32[i < 4] = x[j]", "'j' is not an axis"},
      {"y: f32[i < 4] = x", "needs indices"},
      {"y: f32[i < 4] = x[i, i]", "takes 1 indices"},
      {"y: f32[i < 4] = x[x[i]]", "put @"},
      {"y: f32[i < 4] = x[3 / i]", "divided by the axis"},
      {"y: f32[i < 4] = x[i / 0]", "divided by 0"},
      {"y: f32[i < 4] = relu(x[i])", "no function 'relu'"},
      {"y: f32[i < 4] = x[i] + i", "f32 and i64"},
      {"y: f32[i < 4] = x[i] +", "expected a value"},
      {"y: f32[i < 4] = x[i] $", "found '$'"},
      {"y: f32[i < 4, j < i] = 0", "not in scope"},
      {"y: f32[i < 4, i < 4] = 0", "already in use"},
      {"y: i32[i < 4] = x[i]", "add a cast"},
      {"y: i8[] = 200", "not a value of type i8"},
      {"y: f33[] = 1", "a type such as"},
      {"y: f32[4] = 1", "needs an axis"},
      {"y: i64[i < 5] = argsort(i < 4) x[i]", "shape"},
      {"y: f32[i < 99999999, j < 99999999] = 0", "limit"},
      {"x: f32[] = 1", "defined twice"},
      {"output x", "must be computed"},
      {"layer \"open Conv", "closing quote"},
      {"layer \"\\q\" Conv", "bad escape"},
      {"layers 0", "no layer 0"},
      {"size n: 5 to 2", "low <= high"},
      {"const c: f32[99999999999] = [1]", "but 1 are listed"},
      {"const c: f32[99999999999] = random(1, 0, 1)", "limit"},
      {"const c: f32[2] = elided", "left the constant's values out"},
      {"y: f32[] = " + std::string(100000, '('), "nested"},
      {"y: f32[] = " + std::string(100000, '-') + "1", "nested"},
  };
  for (const auto& [statement, cause] : cases) {
    EXPECT_THAT(complaint_about(statement), AllOf(HasSubstr("m.graph:3: "), HasSubstr(cause)));
  }
  EXPECT_THAT(complaint(""), HasSubstr("first line must be 'sunward graph 1'"));
  EXPECT_THAT(complaint("sunward graph 2"), HasSubstr("version 2"));
  EXPECT_THAT(complaint(kHeader), HasSubstr("no output"));
}

TEST(GraphText, ReadsFormulasNestedAlmostToTheLimit) {
  std::string formula = "index(i)";
  for (int i = 0; i < 990; ++i) formula = "abs(" + formula + ")";
  EXPECT_THAT(result_of("y: i64[i < 2] = " + formula), ElementsAre(0, 1));
}

TEST(GraphText, RefusesIndicesThatMultiplyOutWithoutEnd) {
  std::string index = "1";
  for (int i = 0; i < 200; ++i) index += " * (a + b + c + d)";
  EXPECT_THAT(complaint_about("y: i64[a < 2, b < 2, c < 2, d < 2] = index(" + index + ")"),
              HasSubstr("past the limit"));
}

TEST(GraphText, DamagedTextIsRefusedOrValid) {
  const std::string text = print_graph(RandomGraphs(3).graph(4));
  RandomGraphs random(0);
  int refused = 0;
  for (int round = 0; round < 600; ++round) {
    std::string damaged = text;
    const auto anywhere = [&] { return random.between(0, std::ssize(text) - 1); };
    damaged.replace(anywhere(), random.between(0, 3), text.substr(anywhere(), round % 4));
    if (complaint(damaged).empty()) {
      validate(parse_graph(damaged));
    } else {
      ++refused;
    }
  }
  EXPECT_GT(refused, 300);
}

TEST(GraphText, ReadsNpyFilesOnlyFromItsOwnFolder) {
  const TemporaryFolder outer;
  const Path folder = outer.path() / "model";
  std::filesystem::create_directory(folder);
  const Array weights = Array::of_reals(DType::f32, {2}, {3, 4});
  write_npy(folder / "w.npy", weights);
  write_npy(outer.path() / "other.npy", weights);
  std::filesystem::create_symlink(outer.path() / "other.npy", folder / "link.npy");
  const auto text = [](const std::string& file, const std::string& size = "2") {
    return kHeader + "const w: f32[" + size + "] = npy(\"" + file +
           "\")\ny: f32[] = w[1]\noutput y";
  };
  const Path origin = folder / "m.graph";
  write_file(origin, text("w.npy"));
  EXPECT_EQ(interpret(read_graph(origin), {})[0].real_at(0), 4);
  EXPECT_THAT(complaint(text("w.npy", "3"), origin), HasSubstr("holds float32[2]"));
  EXPECT_THAT(complaint(text("none.npy"), origin), HasSubstr("none.npy"));
  for (const Path& file : {Path("../other.npy"), Path("link.npy"), outer.path() / "other.npy"}) {
    EXPECT_THAT(complaint(text(file), origin), HasSubstr("not inside"));
  }
}

TEST(GraphText, TheDemoIsValid) {
  const Graph demo = read_graph(Path(EXAMPLES_FOLDER) / "demo.graph");
  validate(demo);
  EXPECT_EQ(to_dims(demo.tensor(demo.outputs.at(0)).shape), Dims{1000});
}

}  // namespace
}  // namespace sunward
