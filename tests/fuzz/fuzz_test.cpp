// One fuzz target for each parser of ours. Each takes seeded mutations of a valid file, and must
// accept it or throw InputError. `make sanitize` runs them under ASan and UBSan.

#include <gtest/gtest.h>

#include <fstream>

#include "analysis/bound/toy_machine.h"
#include "compiler/gemm/examples.h"
#include "compiler/import/onnx_fixture.h"
#include "sunward/analysis/bound/mapping/study_file.h"
#include "sunward/analysis/profile/readers/readers.h"
#include "sunward/compiler/import/decoder_config.h"
#include "sunward/compiler/import/onnx.h"
#include "sunward/core/base/npy.h"
#include "sunward/core/graph/text.h"
#include "sunward/core/machine/machine_file.h"
#include "sunward/core/tile/parser.h"
#include "sunward/manifest.h"
#include "sunward/systems/agent/check/checker.h"
#include "sunward/systems/experts/near_memory/mixture.h"
#include "sunward/systems/fleet/fleet_file.h"
#include "support/cases.h"
#include "support/expect_close.h"

namespace sunward {
namespace {

std::string mutated(std::string text, std::mt19937& random) {
  const std::array<std::string, 10> words{
      "0",  "-1",  "99999999999999999999", "4611686018427387904", "(", "]", "\n", "\xff",
      "\"", " / 0"};
  for (size_t edits = 1 + (random() % 3); edits > 0 && !text.empty(); --edits) {
    const size_t at = random() % text.size();
    const size_t length = 1 + (random() % 12);
    switch (random() % 6) {
      case 0: text.erase(at, length); break;
      case 1: text.insert(at, text.substr(random() % text.size(), length)); break;
      case 2: text.insert(at, words[random() % words.size()]); break;
      case 3: text[at] = static_cast<char>(random()); break;
      case 4: text[at] = static_cast<char>(text[at] + 1); break;
      default: text[at] = text[random() % text.size()];
    }
  }
  return text;
}

/// `read` finds each mutation of `valid` in a file of this name.
void fuzz(const std::string& name, const std::string& valid,
          const std::function<void(const Path&)>& read) {
  const TemporaryFolder folder;
  const Path file = folder.path() / name;
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < (whole_sweeps() ? 30000 : 400); ++round) {
    const std::string text = round == 0 ? valid : mutated(valid, random);
    std::ofstream(file, std::ios::binary) << text;
    try {
      read(file);
    } catch (const InputError& error) {
      ASSERT_GT(round, 0) << error.what();
      ++refused;
    } catch (const std::exception& error) {
      FAIL() << error.what() << "\nfor\n" << printable(text);
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(Fuzz, GraphText) {
  for (const char* name : {"scan_sort_scatter", "causal_grouped_attention"}) {
    fuzz("a.graph", print_graph(cases::instantiate(name).graph), read_graph);
  }
}

TEST(Fuzz, TileText) {
  for (const char* name : {"attention_cpu.tile", "moe_cuda.tile"}) {
    fuzz("a.tile", read_file(Path(EXAMPLES_FOLDER) / "kernels" / name),
         [](const Path& file) { tile::parse_kernel(read_file(file)); });
  }
}

TEST(Fuzz, GemmText) {
  for (const char* name : {"conv_strided_sm80", "experts_sm90"})
    fuzz("a.gemm", read_file(gemm::Example{name}.file()),
         [](const Path& file) { gemm::read_description(file); });
}

TEST(Fuzz, Npy) {
  const TemporaryFolder folder;
  write_npy(folder.path() / "a.npy", Array(DType::f32, {2, 3}));
  fuzz("a.npy", read_file(folder.path() / "a.npy"), read_npy);
}

TEST(Fuzz, MachineFile) {
  fuzz("a.toml", machine_text({"toy", "armv8-a", 2, toy_machine().engines, toy_machine().memories}),
       read_machine);
}

TEST(Fuzz, MachineFileWithDram) {
  const Machine machine = read_machine(Path(EXAMPLES_FOLDER) / "near_memory/hbm-pim.toml");
  fuzz("a.toml", machine_text(machine), read_machine);
}

TEST(Fuzz, RoutingTrace) {
  fuzz("a.trace", "sunward routing 1\nexperts 12\n# Two tokens\n0 11 | 3 2\r\n\n5 4 | 10 1\n",
       [](const Path& file) {
         const auto trace = experts::near_memory::read_routing_trace(file, {2, 12, 2});
         EXPECT_EQ(trace.choices.size() % 4, 0);
         EXPECT_LT(std::ranges::max(trace.choices), 12);
       });
}

TEST(Fuzz, HybridMixtureConfig) {
  fuzz("config.json", read_file(Path(EXAMPLES_FOLDER) / "near_memory/qwen3.5-397b-a17b.json"),
       [](const Path& file) { experts::near_memory::read_mixture(file); });
}

TEST(Fuzz, Manifest) {
  const TemporaryFolder folder;
  write_manifest(folder.path(), {.prefix = "m",
                                 .isa = "armv8-a",
                                 .inputs = {{"x", DType::f32, {2, -1}}},
                                 .ranges = {{"n", {1, 9}, 4, {{0, 1}}}},
                                 .steps = {{"a", "b"}}});
  fuzz("manifest.json", read_file(folder.path() / "manifest.json"),
       [](const Path& file) { read_manifest(file.parent_path()); });
}

TEST(Fuzz, EinsumEquation) {
  fuzz("equation", "...ij, ...jk -> ...ki", [](const Path& file) {
    cases::Maker m;
    ops::einsum(m, read_file(file), {m.in({2, 3, 3}), m.in({3, 3})});
  });
}

TEST(Fuzz, MappingStudy) {
  for (const char* name : {"convolution.toml", "gemm.toml"}) {
    fuzz("a.toml", read_file(Path(EXAMPLES_FOLDER) / "mappings" / name), [](const Path& file) {
      mapping::read_study(file, [](const std::string&) { return toy_machine(); });
    });
  }
}

TEST(Fuzz, DecoderConfig) {
  fuzz("config.json", R"({"model_type": "mixtral", "dtype": "bfloat16", "vocab_size": 96,
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "sliding_window": 4, "num_local_experts": 4, "num_experts_per_tok": 2,
    "quantization_config": {"quant_method": "gptq", "bits": 4}})",
       [](const Path& file) { read_decoder_config(file); });
}

void fuzz_trace(const std::string& valid) {
  fuzz("trace", valid, [](const Path& file) { profile::read_trace(file); });
}

TEST(Fuzz, PytorchTrace) {
  fuzz_trace(R"({"deviceProperties": [{"name": "A GPU", "numSms": 132}], "traceEvents": [
    {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": 1, "tid": 1, "ts": 0, "dur": 900},
    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1, "dur": 30,
     "args": {"Input Dims": [[64, 32], [32, 16]], "Input type": ["float", "float"]}},
    {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1, "ts": 10, "dur": 5,
     "args": {"correlation": 1}},
    {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 1, "tid": 7, "ts": 20, "dur": 170,
     "args": {"correlation": 1, "grid": [32, 32, 1]}}]})");
}

TEST(Fuzz, OnnxRuntimeTrace) {
  fuzz_trace(R"([
    {"ph": "X", "cat": "Session", "name": "model_run", "pid": 1, "tid": 1, "ts": 0, "dur": 90},
    {"ph": "X", "cat": "Node", "name": "a_kernel_time", "pid": 1, "tid": 1, "ts": 5, "dur": 40,
     "args": {"op_name": "Conv", "provider": "CPUExecutionProvider",
              "input_type_shape": [{"float": [1, 3, 8, 8]}, {"float": [4, 3, 3, 3]}],
              "output_type_shape": [{"float": [1, 4, 6, 6]}]}}])");
}

TEST(Fuzz, NsightComputeCsv) {
  fuzz_trace(
      R"csv("ID","Kernel Name","Block Size","Grid Size","Section Name","Metric Name","Metric Unit","Metric Value"
"0","probe<int, 4>","(256, 1, 1)","(4096, 2, 1)","S","Duration","ns","1,250,000"
"0","probe<int, 4>","(256, 1, 1)","(4096, 2, 1)","S","DRAM Throughput","%","30.5"
"0","probe<int, 4>","(256, 1, 1)","(4096, 2, 1)","S","Memory Throughput","Gbyte/s","610"
)csv");
}

TEST(Fuzz, PerfStat) {
  fuzz_trace(R"( Performance counter stats for './scan 10':

          2,000.50 msec task-clock                #    1.000 CPUs utilized
     8,000,000,000      cycles:u                  #    3.999 GHz        (75.01%)
   <not supported>      LLC-loads

       2.000500000 seconds time elapsed
)");
  fuzz_trace(
      "2000.50,msec,task-clock,2000500000,100.00,1.000,CPUs utilized\n"
      "6000000000,,cpu_core/cycles/,1,100.00,,\n");
}

TEST(Fuzz, Fleet) {
  fuzz("a.toml", read_file(EXAMPLES_FOLDER "/fleet/factory.toml"),
       [](const Path& file) { fleet::parse_fleet(read_file(file)); });
}

TEST(Fuzz, WebPlanAndTools) {
  const Path shop = Path(EXAMPLES_FOLDER) / "agent/shop";
  const std::string tools = read_file(shop / "tools.json");
  const std::string plan = read_file(shop / "cheapest_kettle.py") +
                           "for i, c in enumerate('a\\x41'[::-1]):\n  n = {c: f'{i / 2:.1f}'}\n";
  const auto check = [](const std::string& source, const std::string& json) {
    const agent::Toolset set = agent::read_tools(agent::parse_json(json));
    if (const auto wrong = agent::check_plan(source, set, set.start).objection)
      throw InputError("{}", wrong->text());
  };
  fuzz("plan.py", plan, [&](const Path& file) { check(read_file(file), tools); });
  fuzz("tools.json", tools, [&](const Path& file) { check(plan, read_file(file)); });
}

using FuzzOnnx = OnnxTest;

TEST_F(FuzzOnnx, Model) {
  input("x", {2, 3, 4, 4});
  weight("w", proto::TensorProto::FLOAT, {3, 1, 2, 2}).set_raw_data(std::string(48, '\0'));
  integers("shape", {3}, {0, -1, 3});
  set_int(node("Conv", {"x", "w"}, "sums"), "group", 3);
  node("Reshape", {"sums", "shape"}, "rows");
  set_int(node("Softmax", {"rows"}), "axis", 1);
  fuzz("a.onnx", model.SerializeAsString(), [](const Path& file) { import_onnx(file); });
}

}  // namespace
}  // namespace sunward
