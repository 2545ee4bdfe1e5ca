// Narrow types in compiled code: products of integers, and vectors of anything under 32 bits.

#include <gmock/gmock.h>

#include "sunward/compiler/compile/compile_module.h"
#include "sunward/compiler/compile/compiler.h"
#include "sunward/compiler/target/cpu/backend.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/module.h"
#include "support/quantized_cases.h"
#include "tuning/optimize/compiled.h"

namespace sunward {
namespace {

std::string sources_in(const Path& artifact) {
  std::string all;
  for (const auto& file : std::filesystem::recursive_directory_iterator(artifact / "kernels")) {
    if (file.path().extension() == ".cpp") all += read_file(file);
  }
  return all;
}

/// Compares every element where this CPU has the instructions, and else as many as verification
/// does under QEMU, which has neither AVX-512 nor VNNI. Gives the kernels' source.
std::string expect_right_on(const Isa& isa, const cases::Instance& example) {
  SCOPED_TRACE(isa.name);
  const auto& [graph, inputs] = example;
  const TemporaryFolder folder;
  const OptimizeResult result =
      optimize(graph, options_for(graph, inputs, isa.name), folder.path());
  if (host_runs(isa)) {
    expect_close(Model(folder.path()).run(inputs), interpret(graph, inputs));
  } else {
    EXPECT_EQ(result.verified,
              isa.vector_bytes < 64 && isa.narrow.integers != DotProducts::mixed_bytes);
  }
  return sources_in(folder.path());
}

class IntegerProducts : public testing::TestWithParam<cases::Case> {};

TEST_P(IntegerProducts, UseTheDotProductsOfEachExtension) {
  const cases::Instance example = cases::instantiate(GetParam());
  for (const Isa& isa : known_isas()) {
    const bool is_sampled = isa.name == "x86-64-v3" || isa.name == "armv8-a+i8mm" ||
                            GetParam().name == "bytes_by_bytes" || whole_sweeps();
    if (isa.narrow.integers == DotProducts::none || !is_sampled) continue;
    const std::string source = expect_right_on(isa, example);
    EXPECT_THAT(source, testing::ContainsRegex("add_dot<|add_pairs|multiply_matrices"));
    EXPECT_THAT(source, testing::Not(testing::HasSubstr("multiply_add")));
  }
}

/// Without the instructions, a kernel has them written out. So what was scheduled for `isa` runs on
/// any CPU. Gives the kernels' source.
std::string expect_right_as_scheduled_for(const Isa& isa, const cases::Instance& example) {
  SCOPED_TRACE(isa.name);
  use_temporary_home();
  const auto& [graph, inputs] = example;
  Hardware hardware = cpu_hardware(host_isa(), 2);
  hardware.narrow = isa.narrow;
  const TemporaryFolder folder;
  const Path module = folder.path() / "module";
  const CompileResult result =
      compile_module({{"only", graph}}, cpu::Backend(host_isa()), hardware, {}, module);
  EXPECT_THAT(result.unproved, testing::IsEmpty());
  expect_close(Module(module).entry("only").run(inputs), interpret(graph, inputs));
  return sources_in(module);
}

TEST_P(IntegerProducts, AreRightAsScheduledForVnniAndAmx) {
  expect_right_as_scheduled_for(find_isa("x86-64-v4+amx"), cases::instantiate(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Cases, IntegerProducts, testing::ValuesIn(cases::integer_product_cases()),
                         testing::PrintToStringParamName());

cases::Outputs tall_and_thin(cases::Maker& m, bool is_bf16) {
  cases::Outputs outputs;
  for (const int64_t rows : {3, 51}) {
    const Dims weights{is_bf16 ? 75 : 139, 43};
    outputs.push_back(
        is_bf16 ? m.linear(m.in({rows, weights[0]}, DType::bf16), weights[1])
                : ops::matmul(m, cases::quantized_input(m, {rows, weights[0]}, DType::i8),
                              cases::quantized_weights(m, weights, {DType::u8, 1, 0, true})));
  }
  return outputs;
}

TEST(MatrixUnits, TakeManyRowsAndLeaveAFewToVectors) {
  const auto uses_both =
      testing::AllOf(testing::HasSubstr("multiply_matrices<"), testing::HasSubstr("add_dot<"));
  for (const bool is_bf16 : {false, true}) {
    const cases::Instance example = cases::instantiate(
        {"products", [&](cases::Maker& m) { return tall_and_thin(m, is_bf16); }});
    EXPECT_THAT(expect_right_as_scheduled_for(find_isa("x86-64-v4+amx"), example), uses_both);
    EXPECT_THAT(expect_right_on(find_isa("x86-64-v4+amx"), example), uses_both);
    if (!is_bf16) {
      EXPECT_THAT(expect_right_on(find_isa("armv8-a+i8mm"), example), uses_both);
    }
  }
}

TEST(NarrowWeights, TakeHalfAByteEach) {
  for (const bool has_integer_rows : {false, true}) {
    const auto [graph, inputs] = cases::instantiate(
        {"nibbles", [&](cases::Maker& m) -> cases::Outputs {
           const TensorId x =
               has_integer_rows ? cases::rows_in_blocks(m, 1, 512, 32) : m.in({1, 500});
           return {ops::matmul(
               m, x, cases::quantized_weights(m, {m.extent(x, 1), 128}, {DType::i4, 0, 32}))};
         }});
    const TemporaryFolder folder;
    optimize(graph, options_for(graph, inputs, "native"), folder.path());
    // With an f32 for each 32, and some padding of the last panel.
    EXPECT_LT(std::filesystem::file_size(folder.path() / "weights.safetensors"), 0.75 * 512 * 128);
  }
}

/// Results of one type, side by side in an i32 or an f32, so that they make one kernel.
TensorId stacked(cases::Maker& m, TensorId x, TensorId y,
                 const std::function<std::vector<Expr>(const Expr&, const Expr&)>& formulas) {
  const Axis lane{"i", m.shape(x)[0]};
  const size_t count = formulas(m.at(x, {lane.index()}), m.at(y, {lane.index()})).size();
  cases::Outputs parts;
  for (size_t which = 0; which < count; ++which) {
    parts.push_back(m.map(
        m.shape(x), [&](const Indices& at) { return formulas(m.at(x, at), m.at(y, at))[which]; }));
  }
  return ops::concat(m, parts, 0);
}

cases::Outputs integer_vectors(cases::Maker& m) {
  using enum DType;
  constexpr int64_t kLength = 83;
  cases::Outputs outputs;
  for (const DType type : {i8, u8, i16, u16, i32, i4, u4}) {
    const double size = std::ldexp(1.0, bits_of(type));
    const double lowest = is_signed_integer(type) ? -size / 2 : 0;
    const TensorId x = m.in({kLength}, type, lowest - 1, lowest + size);
    const TensorId y = m.in({kLength}, type, std::max(lowest, -3.0), std::min(lowest + size, 40.0));
    const TensorId real = m.in({kLength}, f32, lowest - (size / 4), lowest + (size * 1.25));
    const std::vector<double> specials{std::nan(""), HUGE_VAL, -HUGE_VAL, -0.5, 0.5, 1.5, 2.5};
    for (size_t i = 0; i < specials.size(); ++i)
      write_scalar(f32, m.inputs.back().data(), static_cast<int64_t>(i), {.real = specials[i]});
    outputs.push_back(stacked(m, x, y, [&](const Expr& a, const Expr& b) {
      std::vector<Expr> all{apply(Op::bit_not, a),
                            cast(cast(a, i8), type),
                            cast(cast(a, u16), type),
                            cast(cast(cast(a, i64), u4), type),
                            cast(apply(Op::less, a, b), type),
                            select(apply(Op::less, a, b), a, b),
                            apply(Op::shift_right, a, b)};
      if (bits_of(type) < 8) return all;
      for (const Op op : {Op::add, Op::sub, Op::mul, Op::div, Op::shift_left})
        all.push_back(apply(Op::max, apply(op, a, b), b));  // A reader sees what has wrapped.
      return all;
    }));
    outputs.push_back(stacked(m, real, real, [&](const Expr& a, const Expr&) {
      return std::vector{cast(a, type), cast(apply(Op::round, a), type),
                         cast(apply(Op::floor, a), type), cast(apply(Op::ceil, a), type)};
    }));
  }
  return outputs;
}

TEST(NarrowVectors, OfIntegersWrapAndSaturateAsScalarsDo) {
  const cases::Instance example = cases::instantiate({"integers", integer_vectors});
  for (const Isa& isa : known_isas()) {
    if (isa.architecture != Architecture::riscv64 && isa.extension_flags.empty())
      expect_right_on(isa, example);
  }
}

// Every 16-bit float is widened, and rounded again from itself and from the tie just above it.
TEST(NarrowVectors, OfFloatsKeepEveryValue) {
  constexpr int64_t kCount = (1 << 16) + 3;
  for (const DType type : {DType::f16, DType::bf16}) {
    auto [graph, inputs] =
        cases::instantiate({"floats", [&](cases::Maker& m) -> cases::Outputs {
                              return {ops::cast_to(m, m.in({kCount}, type), DType::f32),
                                      ops::cast_to(m, m.in({kCount}), type)};
                            }});
    for (int64_t i = 0; i < kCount; ++i) {
      const std::array<uint16_t, 2> codes{static_cast<uint16_t>(i), static_cast<uint16_t>(i + 1)};
      std::memcpy(inputs[0].data() + (2 * i), codes.data(), 2);
      const double tie =
          (read_scalar(type, codes.data(), 0).real + read_scalar(type, codes.data(), 1).real) / 2;
      write_scalar(DType::f32, inputs[1].data(), i, {.real = tie});
    }
    const std::vector<Array> found = compile_and_run(graph, inputs);
    for (int64_t i = 0; i < kCount; ++i) {
      ASSERT_THAT(found[0].real_at(i), testing::NanSensitiveDoubleEq(inputs[0].real_at(i))) << i;
      const Scalar rounded = convert({.real = inputs[1].real_at(i)}, DType::f32, type);
      ASSERT_THAT(found[1].real_at(i), testing::NanSensitiveDoubleEq(rounded.real)) << i;
    }
  }
}

}  // namespace
}  // namespace sunward
