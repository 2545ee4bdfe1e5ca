// The checker against kernels with one slip each. What a slip does is found without the checker:
// in the plain interpreter, and for threads by running the compiled kernel.

#include "compiler/devices/mutations.h"

#include <fmt/format.h>

#include "compiler/devices/lone_kernels.h"
#include "sunward/compiler/lower/lockstep.h"
#include "sunward/compiler/prove/replay.h"
#include "sunward/core/base/process.h"

namespace sunward {
namespace {

using prove::Verdict;

constexpr double kPatience = 120;

Values interpreted(const tile::Kernel& kernel) {
  const std::vector<Array> arguments = random_arguments(kernel);
  tile::run_kernel(tile::lockstep(kernel), arguments);
  Values values;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (kernel.buffers[i].scope == tile::Scope::output) append_values(values, arguments[i]);
  }
  return values;
}

/// The imitated GPU runs each thread as far as it can, and lands each copy as late as it may.
bool differs_when_compiled(const tile::Kernel& kernel, const Values& wanted) {
  const TemporaryFolder folder;
  write_cuda_artifact(folder.path(), kernel);
  const auto run = [&] {
    return std::string(differ(outputs_of(folder.path(), kernel), wanted) ? "differs" : "same");
  };
  return run_in_child(run, kPatience).text != "same";
}

bool does_harm(const tile::Kernel& mutant, const Values& wanted) {
  try {
    if (differ(interpreted(mutant), wanted)) return true;
  } catch (const tile::KernelFault&) {
    return true;
  }
  return mutant.threads > 1 && differs_when_compiled(mutant, wanted);
}

std::map<std::string, tile::Kernel> originals() {
  std::map<std::string, tile::Kernel> all;
  for (const auto& [name, constants] : cases::kSmallExamples) {
    if (whole_sweeps() || name.ends_with("cpu")) all[name] = cases::example_kernel(name, constants);
  }
  const auto add = [&](const std::string& name, const Hardware& hardware, size_t step) {
    all[name + (hardware.device ? " on a GPU" : "")] =
        cases::generated_kernels(cases::instantiate(name).graph, hardware).at(step);
  };
  add("short_float_products", cases::kGpu, 0);
  add("causal_grouped_attention", cases::kCpu, 0);
  if (!whole_sweeps()) return all;
  for (const Hardware& hardware : {cases::kCpu, cases::kGpu}) {
    for (const char* name : {"deep_linear_with_gelu", "residual_block", "depthwise_on_an_input",
                             "few_outputs_of_many_terms", "long_rows"})
      add(name, hardware, 0);
  }
  add("causal_grouped_attention", cases::kGpu, 0);
  return all;
}

/// As many of each kind, if there are that many.
std::vector<mutations::Mutation> sample_of(const tile::Kernel& kernel, int of_each_kind) {
  std::vector<mutations::Mutation> all = mutations::Finder(kernel).all();
  std::mt19937 random(all.size());
  std::ranges::shuffle(all, random);
  std::map<std::string, int> taken;
  std::erase_if(all, [&](const auto& mutation) { return ++taken[mutation.kind] > of_each_kind; });
  return all;
}

class Mutations : public testing::Test {
 protected:
  void try_mutant(const std::string& name, const tile::Kernel& original,
                  const mutations::Mutation& mutation, const Values& wanted) {
    // Through the text, which gives the variables their new ranges.
    const std::string text = tile::print_kernel(mutations::apply(original, mutation));
    SCOPED_TRACE(text);
    const tile::Kernel mutant = tile::parse_kernel(text);
    const Verdict verdict = prove::check_kernel(mutant, kPatience).verdict;
    if (verdict == Verdict::proved) {
      const prove::Replay all = prove::replay(mutant, {}, prove::Deadline::max());
      EXPECT_EQ(all.obstacle, "");
      EXPECT_FALSE(all.counterexample) << all.counterexample->text(name);
    }
    const bool is_harmful = does_harm(mutant, wanted);
    if (mutation.kind == "barrier") EXPECT_FALSE(is_harmful && verdict == Verdict::proved);
    ++counts[is_harmful ? mutation.kind : "no harm seen"][verdict];
    if (is_harmful) ++counts["all that do harm"][verdict];
    if (is_harmful && verdict != Verdict::refuted) {
      fmt::print("{}, {}, {}: {}\n", name, mutation.kind, name_of(verdict),
                 first_new_line(text, tile::print_kernel(original)));
    }
  }

  static std::string first_new_line(const std::string& text, const std::string& old) {
    const size_t place = std::ranges::mismatch(text, old).in1 - text.begin();
    const size_t start = text.find_first_not_of(" \n", text.rfind('\n', place - 1));
    return text.substr(start, text.find('\n', start) - start);
  }

  std::map<std::string, std::map<Verdict, int>> counts;
};

TEST_F(Mutations, ThatDoHarmAreRefutedAndNoneIsProvedWrongly) {
  use_temporary_home();
  use_cuda_host();
  for (const auto& [name, original] : originals()) {
    ASSERT_EQ(prove::check_kernel(original, kPatience).verdict, Verdict::proved) << name;
    const Values wanted = interpreted(original);
    ASSERT_FALSE(does_harm(original, wanted)) << name;
    for (const mutations::Mutation& mutation : sample_of(original, whole_sweeps() ? 6 : 3))
      try_mutant(name, original, mutation, wanted);
  }
  for (auto& [kind, own] : counts) {
    fmt::print("{}: {} refuted, {} unknown, {} proved\n", kind, own[Verdict::refuted],
               own[Verdict::unknown], own[Verdict::proved]);
  }
  auto& harmful = counts["all that do harm"];
  const int total =
      harmful[Verdict::refuted] + harmful[Verdict::unknown] + harmful[Verdict::proved];
  EXPECT_GE(total, whole_sweeps() ? 100 : 20);
  // A shorter loop may only drop a term, which is outside the proof. Whether such mutations stay
  // under one in twenty takes the whole sweep to tell.
  const int dropped_terms = whole_sweeps() ? 0 : counts["bound"][Verdict::proved];
  EXPECT_GE(harmful[Verdict::refuted], 0.95 * (total - dropped_terms));
}

}  // namespace
}  // namespace sunward
