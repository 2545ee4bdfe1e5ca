#include "sunward/compiler/gemm/description.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "compiler/gemm/examples.h"
#include "sunward/compiler/gemm/choose_tiling.h"
#include "sunward/compiler/gemm/tiling_rules.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/text.h"
#include "sunward/error.h"
#include "support/expect_close.h"

namespace sunward::gemm {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kSquares = "x: f16[512, 512], w: f16[512, 512]";
constexpr std::string_view kPlain = " = gemm(x, w)";

std::string refusal_of(const std::string& text, const std::map<std::string, int64_t>& sizes = {}) {
  try {
    parse_description(text, "a.gemm", sizes);
    return "accepted";
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string repeated(std::string_view text, int times) {
  return fmt::to_string(fmt::join(std::vector(times, text), ""));
}

TEST(Description, TheExamplesCoverEachOperationOnEachArchitecture) {
  std::set<std::pair<Architecture, Operation>> covered;
  std::set<Style> styles;
  for (const Example& example : kExamples) {
    for (const Call& call : read_description(example.file()).calls) {
      covered.emplace(call.product.architecture, call.product.operation);
      styles.insert(call.product.tiling.style);
    }
  }
  EXPECT_EQ(covered.size(), kArchitectureNames.size() * kOperationNames.size());
  EXPECT_EQ(styles.size(), kStyleNames.size());
  const std::filesystem::directory_iterator files(kExamples[0].file().parent_path());
  EXPECT_EQ(std::distance(begin(files), end(files)), std::ssize(kExamples));
}

TEST(Description, StepsApplyInOrder) {
  const Description description =
      parse_description(file_of("sm_80", "x: f32[1, 2], w: f32[2, 2], b: f32[2]", kPlain,
                                "epilogue sub(b), relu\nepilogue mul(-2), add(0.5)"),
                        "a.gemm");
  const Array y = interpret(description.graph, {Array::of_reals(DType::f32, {1, 2}, {1, 2}),
                                                Array::of_reals(DType::f32, {2, 2}, {3, 4, 5, 6}),
                                                Array::of_reals(DType::f32, {2}, {10, 20})})[0];
  EXPECT_THAT((std::array{y.real_at(0), y.real_at(1)}), ElementsAre(-5.5, 0.5));
}

TEST(Description, AStepTakesASize) {
  const auto epilogue_of = [](const std::string& divisor) {
    return product_in(file_of("sm_80", "x: f16[8, 8]\nsize n = 8", " = gemm(x, x)",
                              "epilogue div(" + divisor + ")"))
        .epilogue;
  };
  EXPECT_TRUE(epilogue_of("n / 2") == epilogue_of("4"));
}

TEST(Description, TakesFilesAsPeopleTypeThem) {
  const Description tidy = parse_description(
      file_of("sm_90a", kSquares, kPlain, "tile 128x128x64, schedule cooperative\nepilogue relu"),
      "a.gemm");
  const Description loose = parse_description(
      "\xEF\xBB\xBF# A layer\r\n\r\nSunward GEMM 1\r\nARCH SM_90\r\ninput x: FP16[512,\r\n512,]\r\n"
      "Input w:f16[ 2*256,512 ]\r\ny=GEMM(x,w)  \r\n\tTile 128 X 128 x 64,\r\n\tEpilogue ReLU()\r\n"
      "schedule Cooperative # two warp groups\rOUTPUT y",
      "a.gemm");
  EXPECT_EQ(loose.calls[0].product.tiling, tidy.calls[0].product.tiling);
  EXPECT_EQ(print_graph(loose.graph), print_graph(tidy.graph));
}

TEST(Description, SizesCanBeReplaced) {
  const std::string text =
      "sunward gemm 1\narch sm_80\nsize n = 64, m = n / 4\ninput x: f16[m, n], w: f16[n, 2 * n]\n"
      "y = gemm(x, w)\noutput y";
  const Product product = parse_description(text, "a.gemm", {{"n", 24}}).calls[0].product;
  EXPECT_THAT((Dims{product.rows, product.depth, product.columns}), ElementsAre(6, 24, 48));
  EXPECT_THAT(refusal_of(text, {{"n", 10}}), StartsWith("a.gemm:3: 10 / 4 is not a whole number"));
  EXPECT_THAT(refusal_of(text, {{"k", 8}}), HasSubstr("no size 'k'; it has 'm', 'n'"));
}

TEST(Description, RefusesProductsWithTheLineTheCauseAndAFix) {
  struct Refused {
    std::string text;
    int line;
    std::string cause, fix;
  };
  const auto hopper = [](auto... parts) { return file_of("sm_90a", parts...); };
  const auto ampere = [](auto... parts) { return file_of("sm_80", parts...); };
  const std::string images = "x: f16[1, 64, 64, 8], w: f16[8, 3, 3, 8]";
  const std::vector<Refused> all{
      {hopper("x: f16[8, 100], w: f16[100, 8]", kPlain), 4, "200 bytes",
       "to 104, or write `arch sm_80`"},
      {ampere("x: f16[8, 7], w: f16[7, 8]", kPlain), 4, "cp.async", "to 8"},
      {hopper("x: f16[8, 8], w: f16[12, 8]", " = gemm(x, transpose(w))"), 4, "the result", "to 16"},
      {ampere("x: f8e4m3[64, 64], w: f8e4m3[64, 64]", kPlain), 4, "no tensor cores", "sm_90a"},
      {ampere("x: i8[64, 64], w: i8[64, 32]", kPlain), 4, "depth innermost", "32 rows of 64"},
      {ampere("x: f64[8, 8], w: f64[8, 8]", kPlain), 4, "cannot multiply f64", "cast"},
      {ampere("x: f16[8, 8], w: bf16[8, 8]", kPlain), 4, "'w' is bf16", "cast"},
      {ampere(kSquares, ": i8 = gemm(x, w)"), 4, "cannot write i8", "cast"},
      {ampere("x: f16[8, 16], w: f16[8, 16]", kPlain), 4, "16 is not 8", "write transpose"},
      {ampere("x: f16[8, 8], w: f16[2, 8, 8]", " = grouped_gemm(x, w, rows=[3, 4])"), 4, "7 rows",
       "make them equal"},
      {hopper(images, " = conv2d(x, w, stride=9)"), 4, "TMA", "keep it to 8"},
      {hopper(images, " = conv2d(x, w, dilation=40)"), 4, "spans 81", "add padding"},
      {hopper(kSquares, kPlain, "epilogue add(x), mul(w)"), 5, "only one tensor", "arch sm_80"},
      {ampere("x: f16[8, 8], w: f16[8, 8], b: f16[4]", kPlain, "epilogue add(b)"), 5,
       "does not fit", "[8]"},
      {ampere(kSquares, kPlain, "epilogue clamp(1)"), 5, "1 arguments", "clamp(low, high)"},
      {ampere(kSquares, kPlain, "epilogue rleu"), 5, "'rleu'", "relu"},
      {ampere(kSquares, kPlain, "tile 128x128"), 5, "not a shape", "128x128x64"},
      {ampere(kSquares, kPlain, "stages 3, stages 4"), 5, "already has", "keep one"},
      {ampere(kSquares, " = gemm(X, w)"), 4, "no tensor 'X'", "'x'"},
      {ampere(kSquares, kPlain, "z = transpose(y)"), 5, "nothing uses 'z'", "output z"},
      {ampere(kSquares, kPlain, "z = permute(y, [0, 0])"), 5, "not an order", "[0, 1]"},
      {file_of("sm_70", kSquares, kPlain), 2, "'sm_70'", "sm_80, sm_90a"},
      {"sunward gemm 2\n", 1, "version '2'", "upgrade"},
      {"", 1, "not a .gemm file", "sunward gemm 1"},
  };
  for (const auto& [text, line, cause, fix] : all) {
    EXPECT_THAT(refusal_of(text), AllOf(StartsWith(fmt::format("a.gemm:{}: ", line)),
                                        HasSubstr(cause), HasSubstr(fix)));
  }
}

TEST(Description, RefusesWhatIsPastItsLimits) {
  const auto with = [](const std::string& clauses) {
    return refusal_of(file_of("sm_80", kSquares, kPlain, clauses));
  };
  EXPECT_EQ(with("epilogue " + repeated("add(1), ", 32)), "accepted");
  EXPECT_THAT(with("epilogue " + repeated("add(1), ", 33)), HasSubstr("over 32 steps"));
  EXPECT_THAT(with(std::string(1 << 20, '#')), HasSubstr("limit of 1 MiB"));
  EXPECT_THAT(with("z = " + repeated("transpose(", 999)), HasSubstr("over 6 transforms"));
  EXPECT_THAT(with("input z: f16[2000000, 2000000]"), HasSubstr("2^40"));
  std::string many;
  for (int i = 0; i < 256; ++i) many += fmt::format("t{} = transpose(x)\n", i);
  EXPECT_THAT(with(many), HasSubstr("over 256 products and transforms"));
}

TEST(Tiling, ARefusalChangesOnlyWhatItMust) {
  const auto hopper = [](std::string_view clauses) {
    return refusal_of(file_of("sm_90a", kSquares, kPlain, clauses));
  };
  EXPECT_EQ(
      hopper("tile 128x256x64, cluster 2x1, schedule cooperative\nstages 6"),
      "a.gemm:6: 6 stages of this tile need 306 KiB of shared memory, and sm_90a has 227 KiB; "
      "the nearest valid one is "
      "`tile 128x256x64, cluster 2x1, stages 4, schedule cooperative`");
  EXPECT_THAT(hopper("tile 128x100x64, cluster 1x1, stages 3, schedule pingpong"),
              AllOf(HasSubstr("100 columns"),
                    HasSubstr("`tile 128x96x64, cluster 1x1, stages 3, schedule pingpong`")));
  EXPECT_THAT(
      refusal_of(file_of("sm_80", kSquares, kPlain, "tile 64x64x32, stages 5, cluster 2x1")),
      AllOf(HasSubstr("no clusters"), HasSubstr("`tile 64x64x32, stages 5, schedule")));
}

TEST(Tiling, WhatARefusalOffersIsAccepted) {
  std::mt19937 random(1);
  const auto one_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const std::array sides{8, 48, 64, 100, 128, 192, 256, 512};
  const std::array counts{1, 2, 3, 4, 16};
  int refused = 0;
  for (int round = 0; round < (whole_sweeps() ? 3000 : 100); ++round) {
    const std::string_view architecture = one_of(kArchitectureNames);
    const std::string inputs =
        fmt::format("x: {0}[512, 512], w: {0}[512, 512]", one_of(std::array{"f16", "f32", "i8"}));
    const auto file = [&](std::string_view clauses) {
      return file_of(architecture, inputs, " = gemm(x, transpose(w))", clauses);
    };
    const std::string message = refusal_of(file(fmt::format(
        "tile {}x{}x{}, cluster {}x{}, stages {}, schedule {}", one_of(sides), one_of(sides),
        one_of(sides), one_of(counts), one_of(counts), one_of(counts), one_of(kStyleNames))));
    if (message == "accepted") continue;
    ++refused;
    ASSERT_THAT(message, AllOf(StartsWith("a.gemm:5: "), HasSubstr("nearest valid one is `")));
    const size_t start = message.find('`') + 1;
    const std::string offered = message.substr(start, message.size() - start - 1);
    EXPECT_EQ(product_in(file(offered)).tiling.text(), offered);
  }
  EXPECT_GT(refused, 50);
}

TEST(Tiling, AGpuWithLessSharedMemoryIsOfferedFewerStages) {
  const Product product =
      product_in(file_of("sm_80", kSquares, kPlain, "tile 128x128x64, stages 5"));
  EXPECT_NO_THROW(check_fits(product, typical_gpu(80)));
  EXPECT_THAT([&] { check_fits(product, typical_gpu(86)); },
              testing::ThrowsMessage<InputError>(
                  AllOf(HasSubstr("sm_86 has 99 KiB"), HasSubstr("`tile 128x128x64, stages 3"))));
}

TEST(Tiling, CandidatesAreValidAndFitTheGpu) {
  for (const Example& example : kExamples) {
    const Product product = read_description(example.file()).calls[0].product;
    const std::vector<Tiling> tilings = promising_tilings(product, 80, 99 << 10);
    EXPECT_FALSE(tilings.empty()) << example.name;
    for (const Tiling& tiling : tilings) {
      EXPECT_EQ(fault_of(product, tiling), std::nullopt) << tiling.text();
      EXPECT_LE(shared_bytes(product, tiling), 99 << 10) << tiling.text();
    }
  }
}

}  // namespace
}  // namespace sunward::gemm
