// One module of several entries, on the CPU and on every kind of device. rvv_test.cpp has RISC-V.

#include <gmock/gmock.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <thread>

#include "compiler/devices/devices.h"
#include "sunward/compiler/target/cpu/backend.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/text.h"
#include "sunward/core/tile/parser.h"
#include "sunward/module.h"
#include "support/decoder_module.h"

namespace sunward {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

CompileResult compile_for(Target target, std::vector<ModuleEntry> entries, const Path& folder) {
  use_temporary_home();
  const Setup setup = make_setup({.target = target}, 2);
  return compile_module(std::move(entries), *setup.backend, setup.hardware, {}, folder);
}

void expect_right(const Model& entry, const Workload& workload) {
  expect_close(entry.run(workload.inputs), interpret(workload.reference, workload.inputs));
}

void expect_refused(const Model& entry, std::vector<Array> inputs, size_t input, int64_t value,
                    const char* words) {
  const Array spoilt(inputs[input].type(), inputs[input].dims());
  std::ranges::copy(inputs[input].bytes(), spoilt.data());
  spoilt.set(1, {.integer = value});
  inputs[input] = spoilt;
  EXPECT_THAT([&] { entry.run(inputs); }, ThrowsMessage<InputError>(HasSubstr(words)));
}

void expect_a_whole_module(Target target, const Path& folder) {
  const std::vector<ModuleEntry> entries = cases::decoder_entries();
  const CompileResult result = compile_for(target, entries, folder);
  EXPECT_THAT(result.unproved, testing::IsEmpty());
  EXPECT_EQ(result.proved, result.kernels);
  const Module module(folder);
  const Workload step = cases::mixed_step(entries[0].graph);
  const Workload experts = make_workload(entries[2].graph, {});
  expect_right(module.entry("step"), step);
  expect_right(module.entry("pair"), cases::decoder_step(entries[1].graph, {2, 0}, {0, 100}));
  expect_right(module.entry("experts"), experts);

  expect_refused(module.entry("step"), step.inputs, 1, -1,
                 "'sequences' has a value outside its range 0..2");
  expect_refused(module.entry("step"), step.inputs, 2, 128, "'positions' has a value outside");
  expect_refused(module.entry("step"), step.inputs, 3, INT32_MAX, "'pages' has a value outside");
  expect_refused(module.entry("step"), step.inputs, 4, INT32_MIN, "'places' has a value outside");
  expect_refused(module.entry("experts"), experts.inputs, 1, -3, "'sizes' has a value outside");
  expect_refused(module.entry("experts"), experts.inputs, 1, 40, "add up to more than");
  expect_right(module.entry("step"), step);
}

TEST(OpenClModule, RunsADecoderLayerAndNamesBadIndices) {
  expect_a_whole_module(Target::opencl, TemporaryFolder().path());
}

TEST(RealGpuModule, RunsADecoderLayerAndNamesBadIndices) {
  if (const auto missing = why_no_gpu()) GTEST_SKIP() << *missing;
  expect_a_whole_module(Target::cuda, TemporaryFolder().path());
}

TEST(CudaHostModule, RunsADecoderLayerAndGivesItsStatusOnlyWhenAsked) {
  const ImitatedGpu gpu;
  const TemporaryFolder folder;
  expect_a_whole_module(Target::cuda, folder.path());
  const Module module(folder.path());
  const Model& experts = module.entry("experts");
  const Workload workload = make_workload(cases::DecoderMaker().experts(), {});
  const std::vector inputs{gpu.on_device(workload.inputs[0]), gpu.on_device(workload.inputs[1])};
  const Array output = gpu.on_device({DType::f32, experts.manifest().outputs[0].dims});
  void* workspace = gpu.on_device({DType::u8, {experts.workspace_bytes()}}).data();
  experts.run_with(inputs, {output}, workspace, nullptr);
  experts.wait(workspace, nullptr);
  expect_close({output}, interpret(workload.reference, workload.inputs));
  inputs[1].set(0, {.integer = 1 << 30});
  experts.run_with(inputs, {output}, workspace, nullptr);
  EXPECT_THAT([&] { experts.wait(workspace, nullptr); },
              ThrowsMessage<InputError>(HasSubstr("'sizes' has a value")));
}

/// A product with up to 128 rows, whose weights are one matrix or go by the row.
Graph product_with_a_range(DType type, int64_t groups) {
  Builder b;
  const Size rows = b.symbol("rows", {1, 128});
  const TensorId x = b.input("x", type, {rows, 512});
  const TensorId weights = b.constant(cases::Maker().random(type, {groups, 256, 512}, -0.1, 0.1));
  const ValueRange ascending{{0, groups - 1}, ValueRange::Example::ascending};
  const TensorId of_row = b.declare_range(b.input("groups", DType::i32, {rows}), ascending);
  const auto term = [&](const Indices& at, const Indices& over) {
    const Index group = groups == 1 ? Index(0) : b.lookup(of_row, {at[0]});
    return Builder::Term{cast(b.at(x, {at[0], over[0]}), DType::f32) *
                         cast(b.at(weights, {group, at[1], over[0]}), DType::f32)};
  };
  b.output(b.reduce(Reducer::sum, {rows, 256}, {512}, term), "y");
  return std::move(b).finish();
}

/// `limits` are the most rows of each variant. One more row than the last runs the plain kernel.
void expect_same_bits_from_variants(DType type, int64_t groups, const Dims& limits) {
  const Graph graph = product_with_a_range(type, groups);
  const TemporaryFolder folder;
  EXPECT_THAT(compile_for(Target::cuda, {{"only", graph}}, folder.path()).unproved,
              testing::IsEmpty());
  const Module module(folder.path());
  const Workload whole = make_workload(graph, {limits.back() + 1});
  const Array expected = module.entry("only").run(whole.inputs)[0];
  expect_close({expected}, interpret(whole.reference, whole.inputs));
  for (const int64_t most : limits) {
    const std::string ending = fmt::format("_to_{}_rows.tile", most);
    EXPECT_TRUE(
        std::ranges::any_of(std::filesystem::directory_iterator(folder.path() / "kernels/only"),
                            [&](const Path& file) { return file.string().ends_with(ending); }));
    const auto first = [&](const Array& all) {
      Dims dims = all.dims();
      dims[0] = most - 1;
      return Array(all.type(), dims, {std::shared_ptr<void>(), all.data()});
    };
    const Array some =
        module.entry("only").run({first(whole.inputs[0]), first(whole.inputs[1])})[0];
    EXPECT_TRUE(some.text() == first(expected).text()) << most;
  }
}

TEST(CudaHostModule, HasVariantsForFewRowsThatChangeNoBit) {
  use_cuda_host();
  expect_same_bits_from_variants(DType::bf16, 1, {16, 64});
  if (whole_sweeps()) expect_same_bits_from_variants(DType::bf16, 8, {8});
}

TEST(RealGpuModule, HasVariantsForFewRowsThatChangeNoBit) {
  if (const auto missing = why_no_gpu()) GTEST_SKIP() << *missing;
  for (const DType type : {DType::bf16, DType::f16, DType::f32}) {
    expect_same_bits_from_variants(type, 1, {16, 64});
    expect_same_bits_from_variants(type, 8, {8});
  }
}

TEST(CudaHostModule, WritesDistinctPlacesAtOnceOnlyOnAPromise) {
  use_cuda_host();
  const Graph graph = parse_graph(R"(sunward graph 1
input pool: f32[40, 8]
input places: i32[5] in 0..39 example distinct
input x: f32[5, 8]
next: f32[40, 8] = scatter distinct(t < 5, c < 8) pool[places[t], c] <- x[t, c]
output next updates pool
)");
  EXPECT_THAT(print_graph(graph), HasSubstr("scatter distinct("));
  const TemporaryFolder folder;
  EXPECT_THAT(compile_for(Target::cuda, {{"only", graph}}, folder.path()).unproved,
              testing::IsEmpty());
  const Module module(folder.path());
  const Workload workload = make_workload(graph, {});
  const std::vector<Array> expected = interpret(workload.reference, workload.inputs);
  expect_close(module.entry("only").run(workload.inputs), expected);

  const std::string name = module.entry("only").manifest().steps.back().file;
  std::string text = read_file(folder.path() / "kernels/only" / (name + ".tile"));
  text.erase(text.find("distinct map"), std::strlen("distinct "));
  EXPECT_NE(prove::check_kernel(tile::parse_kernel(text), 10).verdict, prove::Verdict::proved);
}

class CpuModule : public testing::Test {
 protected:
  static const Path& folder() {
    static const TemporaryFolder shared;
    if (std::filesystem::is_empty(shared.path()))
      compile_for(Target::cpu, cases::decoder_entries(), shared.path());
    return shared.path();
  }

  const Graph layer = cases::decoder_entries()[0].graph;
};

TEST_F(CpuModule, RunsADecoderLayerAndNamesBadIndices) {
  expect_a_whole_module(Target::cpu, TemporaryFolder().path());
}

TEST_F(CpuModule, HasEachWeightOnceUnderItsNameAndMapsThem) {
  int64_t bytes = 0;
  for (const Graph& graph : {layer, cases::DecoderMaker().experts()}) {
    for (const Tensor& tensor : graph.tensors) bytes += tensor.data ? tensor.data->byte_size() : 0;
  }
  const Path weights = folder() / "weights.safetensors";
  EXPECT_LT(std::filesystem::file_size(weights), 1.4 * static_cast<double>(bytes));
  EXPECT_THAT(read_file(weights),
              testing::AllOf(HasSubstr("\"gate\":"), testing::Not(HasSubstr("gate#2"))));
  const Module module(folder());
  std::ifstream maps("/proc/self/maps");
  EXPECT_THAT(std::string(std::istreambuf_iterator(maps), {}), HasSubstr(weights.string()));
}

TEST_F(CpuModule, GivesATokenTheSameBitsInAPrefillAndAlone) {
  const Module module(folder());
  const Model& step = module.entry("step");
  EXPECT_EQ(step.manifest().batch_invariant, "tokens");
  const std::vector<Array> together = cases::mixed_step(layer).inputs;
  const Array expected = step.run(together, Model::States::update)[0];
  for (int64_t token = 0; token < expected.dims()[0]; ++token) {
    const auto row = [&](const Array& all) {
      Dims dims = all.dims();
      const int64_t bytes = all.byte_size() / std::exchange(dims[0], 1);
      return Array(all.type(), dims, {std::shared_ptr<void>(), all.data() + (token * bytes)});
    };
    std::vector<Array> alone = together;
    for (const size_t input : {0, 1, 2, 4}) alone[input] = row(together[input]);
    EXPECT_EQ(step.run(alone)[0].text(), row(expected).text()) << token;
  }
}

TEST_F(CpuModule, NeverLetsADeadSlotReachAToken) {
  const Workload step = cases::decoder_step(layer, {1, 1}, {20, 21});
  const Module module(folder());
  const Array expected = module.entry("step").run(step.inputs)[0];
  constexpr int64_t kPage = cases::kKeyHeads * cases::kHeadWidth * cases::kSlots;
  const auto is_live = [&](int64_t element, int64_t slot) {
    const auto page = [&](int64_t which) {
      return step.inputs[3].at(cases::kPagesEach + which).integer;
    };
    return element / kPage == page(0) || (element / kPage == page(1) && slot < 4);
  };
  for (int64_t i = 0; i < step.inputs[5].size(); ++i) {
    if (!is_live(i, i % cases::kSlots)) step.inputs[5].set(i, {.real = NAN});
    if (!is_live(i, i / cases::kHeadWidth % cases::kSlots)) step.inputs[6].set(i, {.real = NAN});
  }
  EXPECT_EQ(module.entry("step").run(step.inputs)[0].text(), expected.text());
}

TEST_F(CpuModule, SharesTheCallersPoolAmongModulesAndThreads) {
  const auto pool = std::make_shared<Pool>(3);
  const Module first(folder(), pool);
  const Module second(folder(), pool);
  EXPECT_EQ(first.entry("pair").threads(), 3);
  const Workload step = cases::mixed_step(layer);
  const Array expected = Module(folder()).entry("step").run(step.inputs)[0];
  const auto run_often = [&](const Module& module) {
    for (int turn = 0; turn < 20; ++turn)
      EXPECT_EQ(module.entry("step").run(step.inputs)[0].text(), expected.text());
  };
  const std::jthread other(run_often, std::cref(second));
  run_often(first);
  pool->run(2, [&](int64_t /*task*/, int /*thread*/) { run_often(first); });
}

TEST_F(CpuModule, RefusesWhatIsDamagedOrMisnamed) {
  EXPECT_THAT([] { Module(folder()).entry("prefill"); },
              ThrowsMessage<InputError>(HasSubstr("step, pair, experts")));
  EXPECT_THAT([] { const Model model(folder()); },
              ThrowsMessage<InputError>(HasSubstr("it is a module")));
  const TemporaryFolder copy;
  std::filesystem::copy(folder(), copy.path());
  std::string weights = read_file(copy.path() / "weights.safetensors");
  weights[weights.size() / 2] ^= 1;
  write_file(copy.path() / "weights.safetensors", weights);
  EXPECT_THAT([&] { const Module module(copy.path()); },
              ThrowsMessage<InputError>(HasSubstr("damaged")));
}

Graph text_graph(const std::string& formula, const std::string& weights = "1, 2") {
  return parse_graph("sunward graph 1\nsize n: 1 to 9\ninput x: f32[n, 2]\nconst w: f32[2] = [" +
                     weights + "]\n" + formula + "\noutput y");
}

TEST(CpuModules, AreRefusedForFalseDeclarationsAndLeaveNothing) {
  const TemporaryFolder parent;
  const auto attempt = [&](const std::vector<ModuleEntry>& entries) {
    return [=, &parent] { compile_for(Target::cpu, entries, parent.path() / "module"); };
  };
  const std::string scaled = "y: f32[i < n, j < 2] = x[i, j] * w[j]";
  const Graph summed = text_graph("y: f32[i < n, j < 2] = sum(k < n) x[k, j] * w[j] where k <= i");
  EXPECT_THAT(attempt({{"a", summed, "n"}}),
              ThrowsMessage<VerificationError>(HasSubstr("not invariant to 'n'")));
  EXPECT_THAT(attempt({{"a", summed, "rows"}}),
              ThrowsMessage<InputError>(HasSubstr("'rows' is none")));
  EXPECT_THAT(attempt({{"../a", summed}}), ThrowsMessage<InputError>(HasSubstr("must be named")));
  EXPECT_THAT(attempt({{"a", text_graph(scaled)}, {"b", text_graph(scaled, "1, 3")}}),
              ThrowsMessage<InputError>(HasSubstr("different weights named 'w'")));
  EXPECT_TRUE(std::filesystem::is_empty(parent.path()));
}

TEST(CpuModules, AreCompiledBySeveralThreadsAtOnceWithoutAFork) {
  static std::atomic<int> forks = 0;
  pthread_atfork([] { ++forks; }, nullptr, nullptr);
  use_temporary_home();
  const cpu::Backend backend(host_isa());
  const auto compile_and_check = [&](int factor) {
    const Graph graph =
        text_graph(fmt::format("y: f32[i < n, j < 2] = x[i, j] * w[j] * {}.0", factor % 2 + 2));
    const TemporaryFolder folder;
    compile_module({{"only", graph, "n"}}, backend, cpu_hardware(host_isa(), 2), {}, folder.path());
    expect_right(Module(folder.path()).entry("only"), make_workload(graph, {5}));
  };
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) threads.emplace_back(compile_and_check, i);
  threads.clear();
  EXPECT_EQ(forks, 0);
}

}  // namespace
}  // namespace sunward
