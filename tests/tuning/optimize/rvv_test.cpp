#include <gmock/gmock.h>

#include <numeric>

#include "sunward/compiler/target/rvv/time_model.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/tables.h"
#include "sunward/core/graph/text.h"
#include "support/decoder_module.h"
#include "support/expect_close.h"
#include "support/random_model.h"
#include "tuning/optimize/riscv_model.h"

namespace sunward {
namespace {

constexpr std::array kVectorBits{128, 256, 1024};

void expect_right_at_every_length(const RiscvModel& model, const Graph& fixed,
                                  const std::vector<Array>& inputs, const Dims& sizes = {}) {
  const std::vector<Array> expected = interpret(fixed, inputs);
  for (const int bits : kVectorBits) {
    SCOPED_TRACE(bits);
    expect_close(model.run(bits, inputs, sizes), expected);
  }
}

class Rvv : public testing::TestWithParam<cases::Case> {};

/// Each case takes one core and one distance from the default schedules, or many in the whole
/// sweep.
TEST_P(Rvv, MatchesTheInterpreterAtEveryVectorLength) {
  const auto [graph, inputs] = cases::instantiate(GetParam());
  const size_t first = GetParam().name.size();
  for (size_t turn = first; turn < first + (whole_sweeps() ? 6 : 1); ++turn) {
    SCOPED_TRACE(turn);
    const Program program = riscv_program(graph, turn, turn % 2 == 0 ? 0 : 3);
    expect_right_at_every_length(RiscvModel(program), graph, inputs);
    if (!whole_sweeps()) continue;
    const bool reads_tables = has_unknown_tables(graph);
    for (const Step& step : program.steps)
      EXPECT_TRUE(step.kernel->model ? step.kernel->model({}) > 0 : reads_tables);
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, Rvv, testing::ValuesIn(sample_of(cases::all_cases(), 2)),
                         testing::PrintToStringParamName());

TEST(RvvModule, RunsADecoderLayerAndExperts) {
  const std::vector<ModuleEntry> all = cases::decoder_entries(/*declares_invariance=*/false);
  const auto& setup = riscv_setup(0);
  const TemporaryFolder folder;
  const CompileResult result =
      compile_module({all[0], all[2]}, *setup.backend, setup.hardware,
                     {.prefix = "model", .runs_here = false}, folder.path());
  EXPECT_THAT(result.unproved, testing::IsEmpty());
  const Workload step = cases::mixed_step(all[0].graph);
  const RiscvModel layer(folder.path(), all[0]);
  expect_right_at_every_length(layer, step.reference, step.inputs, step.sizes);
  step.inputs[3].set(0, {.integer = cases::kPoolPages});
  EXPECT_THROW(layer.run(256, step.inputs, step.sizes), InputError);
  const Workload experts = make_workload(all[2].graph, {});
  expect_right_at_every_length(RiscvModel(folder.path(), all[2]), experts.reference,
                               experts.inputs);
}

TEST(RvvRandomModels, MatchTheInterpreterAcrossTheirRanges) {
  std::mt19937 random(5);
  for (int seed = 0; seed < (whole_sweeps() ? 60 : 3); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = cases::RandomModel(seed, cases::RandomModel::Sizes::ranges).build();
    const RiscvModel model(riscv_program(graph, seed, seed % 2 * 2));
    for (int call = 0; call < 2; ++call) {
      const auto named = cases::random_sizes(graph, random);
      Dims sizes;
      for (const SizeSymbol& symbol : graph.symbols) sizes.push_back(named.at(symbol.name));
      const Graph fixed = specialize(graph, named);
      expect_right_at_every_length(model, fixed, cases::random_inputs(fixed), sizes);
    }
  }
}

TEST(RvvTuning, GoesByTheModelAndSaysSo) {
  const Graph graph = parse_graph(R"(sunward graph 1
input x: f32[40, 256]
y: f32[j < 256] = sum(k < 40) x[k, j]
waves: f32[j < 256] = sin(x[0, j])
output y
output waves
)",
                                  "test.graph");
  OptimizeOptions options = options_for(graph, {}, "sifive-p670");
  options.target = Target::rvv;
  options.threads = 1;
  options.budget = 1e6;
  const OptimizeResult result = optimize(graph, options, TemporaryFolder().path());
  EXPECT_TRUE(result.verified);
  EXPECT_EQ(result.timing, "modelled");
  // With a smaller group, each addition waits for the one before.
  EXPECT_THAT(result.kernels.at(0).schedule, testing::HasSubstr("lmul=8"));
  EXPECT_GT(result.tuning_speedup, 1);
  EXPECT_THAT(result.warnings, testing::ElementsAre(testing::HasSubstr("1 of 2 kernels")));
}

TEST(RvvArtifacts, RefuseACoreWithoutVectors) {
  const auto [graph, inputs] = cases::instantiate("empty_tensors");
  std::vector<Array> outputs;
  const RiscvModel model(riscv_program(graph));
  constexpr int kUnsupportedCpu = 2;  // As in model.h.
  EXPECT_EQ(model.call({"-cpu", "rv64,v=false"}, inputs, {}, outputs).status, kUnsupportedCpu);
}

TEST(RvvMasks, ComeFromComparisonsAndFromMemory) {
  const Graph graph = parse_graph(R"(sunward graph 1
input x: f32[70]
input keep: bool[2, 70]
chosen: f32[i < 70] = select(keep[0, i] and not (x[i] <= 0.25), x[i], 3.0) + f32(0.5 < x[i])
shifted: f32[i < 35] = select(keep[1, 2 * i - 3 if i >= 2] or x[i] == x[0], 1.0 / x[i], 2.0 - x[i])
clamped: f32[i < 70] = min(max(x[69 - i], x[3]), 0.5) - sqrt(abs(-x[i])) * x[i]
growth: f32[] = product(k < 70) 1.0 + x[k] / 4.0
output chosen
output shifted
output clamped
output growth
)",
                                  "test.graph");
  cases::Maker maker;
  std::vector<int64_t> keep(140);
  for (size_t i = 0; i < keep.size(); ++i) keep[i] = i % 3 != 0 ? 1 : 0;
  const Program program = riscv_program(graph);
  for (const Step& step : program.steps) {
    EXPECT_THAT(step.kernel->source.text, testing::HasSubstr("::take("));
  }
  expect_right_at_every_length(
      RiscvModel(program), graph,
      {maker.random(DType::f32, {70}, -1, 1), Array::of_integers(DType::boolean, {2, 70}, keep)});
}

/// A product and then a softmax, over up to 9 rows.
class RvvModel : public testing::TestWithParam<size_t> {
 protected:
  static constexpr int64_t kRows = 7;

  RvvModel()
      : graph_(parse_graph(R"(sunward graph 1
size n: 1 to 9
input x: f32[n, 24]
const w: f32[24, 256] = random(1, -1, 1)
t: f32[i < n, j < 256] = sum(k < 24) x[i, k] * w[k, j]
e: f32[i < n, j < 256] = exp(t[i, j])
y: f32[i < n] = sum(j < 256) e[i, j]
output t
output y
)",
                           "test.graph")),
        program_(riscv_program(graph_, GetParam())) {}

  static std::string assembly_of(const Step& step) {
    return read_file(Path(step.kernel->object).replace_extension(".s"));
  }

  rvv::Launch launch_of(const Step& step) const {
    const KernelSource& source = step.kernel->source;
    return {source.symbol,
            source.tasks.substitute(values_of(graph_.symbols, {kRows})).value(),
            std::ssize(step.arguments) - 1,
            {kRows}};
  }

  std::vector<int> executed(const Step& step, int bits) const {
    std::vector<int> order;
    walk(rvv::parse_assembly(assembly_of(step)), launch_of(step), bits, &order);
    return order;
  }

  Graph graph_;
  Program program_;
};

TEST_P(RvvModel, CountsTheInstructionsThatQemuRuns) {
  const RiscvModel model(program_, RiscvModel::Linking::whole_program);
  const TemporaryFolder folder;
  const Path log = folder.path() / "log";
  std::vector<Array> outputs;
  // QEMU 8.1 renamed the option, and each version ignores the other's variable.
  constexpr std::array kStepping{"QEMU_SINGLESTEP", "QEMU_ONE_INSN_PER_TB"};
  for (const char* name : kStepping) setenv(name, "1", 1);
  const CommandResult result =
      model.call({"-cpu", RiscvModel::core_with(256), "-d", "exec,nochain", "-D", log},
                 {cases::Maker().random(DType::f32, {kRows, 24}, -1, 1)}, {kRows}, outputs);
  for (const char* name : kStepping) unsetenv(name);
  ASSERT_EQ(result.status, 0) << result.output;
  const std::string lines = read_file(log);
  for (const Step& step : program_.steps) {
    const std::string& symbol = step.kernel->source.symbol;
    size_t count = 0;
    for (size_t at = 0; (at = lines.find(symbol, at + 1)) != std::string::npos;) ++count;
    EXPECT_EQ(executed(step, 256).size(), count);
  }
}

TEST_P(RvvModel, AgreesWithSimulatingEveryInstructionInOrder) {
  const rvv::Core core = rvv::find_core(kModelledCores[GetParam()]);
  const rvv::TimeModel model(core);
  for (const Step& step : program_.steps) {
    const rvv::Assembly assembly = rvv::parse_assembly(assembly_of(step));
    std::string whole;
    for (const int place : executed(step, static_cast<int>(core.vector_bits))) {
      whole += assembly.instructions[place].text + "\n";
    }
    const double expected = model.simulate({whole})[0];
    EXPECT_NEAR(model.estimate(assembly_of(step), launch_of(step)).cycles, expected, expected / 20);
  }
}

TEST_P(RvvModel, ShowsThatOneBinaryUsesLongerVectors) {
  for (const Step& step : program_.steps) {
    EXPECT_GT(executed(step, 128).size(), 1.4 * executed(step, 256).size());
    EXPECT_GT(executed(step, 256).size(), 1.4 * executed(step, 1024).size());
  }
}

INSTANTIATE_TEST_SUITE_P(Cores, RvvModel, testing::Range<size_t>(0, kModelledCores.size()));

}  // namespace
}  // namespace sunward
