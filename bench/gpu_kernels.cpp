// gpu_kernels [--sweep] [NAME[:SCHEDULE]...]: times generated kernels on a GPU, with a cold L2,
// beside their modelled times. Each result is a line of JSON. A sweep adds the neighbours of the
// main kernel's default schedule. Those, and any that are given, must have the default's results.
// Without a GPU it only compiles.

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "gpu_runs.h"
#include "sunward/compiler/compile/compiler.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"
#include "sunward/tuning/optimize/setup.h"
#include "work.h"

namespace sunward::bench {
namespace {

using Json = nlohmann::ordered_json;
using Work = std::function<TensorId(Workpiece&)>;
constexpr DType kHalf = DType::bf16;

Work product(int64_t rows, int64_t depth, int64_t columns, DType type = kHalf) {
  return [=](Workpiece& b) {
    const TensorId x = b.in({rows, depth}, type);
    return ops::matmul(b, x, b.in({depth, columns}, type));
  };
}

Work linear(int64_t rows, int64_t depth, int64_t columns, DType type = kHalf) {
  return [=](Workpiece& b) {
    const TensorId x = b.in({rows, depth}, type);
    const TensorId sums = ops::matmul(b, x, b.constant(noise({depth, columns}, type)));
    return ops::binary(b, sums, b.constant(noise({columns}, type)), Op::add);
  };
}

/// A product of a decoder's step, which is compiled for up to 512 rows.
Work step(int64_t rows, int64_t depth, int64_t columns, DType type) {
  return [=](Workpiece& b) {
    b.inputs.push_back(noise({rows, depth}, type));
    const Size count = b.symbol("rows", {1, 512});
    const TensorId x = b.input("x", type, {count, depth});
    const TensorId weights = b.constant(noise({columns, depth}, type, 1));
    return b.reduce(Reducer::sum, {count, columns}, {depth}, [&](auto& at, auto& over) {
      return Builder::Term{cast(b.at(x, {at[0], over[0]}), DType::f32) *
                           cast(b.at(weights, {at[1], over[0]}), DType::f32)};
    });
  };
}

Work attention(const Dims& dims, bool is_causal) {
  return [=](Workpiece& b) {
    const std::array parts{b.in(dims, kHalf), b.in(dims, kHalf), b.in(dims, kHalf)};
    ops::AttentionOptions options;
    if (is_causal) options.reach_after = 0;
    return ops::attention(b, parts[0], parts[1], parts[2], options).result;
  };
}

Work decoding(const Heads& heads, int64_t sequences, int64_t longest, int64_t parts,
              int64_t pools = 1) {
  return [=](Workpiece& b) {
    const int64_t pages = longest / kSlots;
    return attend_to_pages(b, heads, decoding_step(sequences, longest),
                           {pages, pools * sequences * pages, parts, kHalf});
  };
}

Work prefill(const Heads& heads, int64_t length) {
  return [=](Workpiece& b) {
    return attend_to_pages(b, heads, prefill_step(length, length),
                           {length / kSlots, length / kSlots, 1, kHalf});
  };
}

Work experts(int64_t rows, int64_t depth, int64_t columns, bool of_weights = false) {
  return [=](Workpiece& b) {
    const ops::RowGroups groups = skewed_groups(b, rows);
    const TensorId x = b.in({rows, depth}, kHalf);
    if (of_weights) return ops::grouped_weight_gradient(b, x, b.in({rows, columns}, kHalf), groups);
    return ops::grouped_product(b, x, b.in({kGroups, depth, columns}, kHalf), groups);
  };
}

std::vector<std::pair<std::string, Work>> all_work() {
  const auto rows = [](DType type,
                       const std::function<TensorId(Workpiece&, TensorId)>& function) -> Work {
    return [=](Workpiece& b) { return function(b, b.in({8192, 4096}, type)); };
  };
  const auto softmax = [](Workpiece& b, TensorId x) { return ops::softmax(b, x, {1}); };
  const auto norm = [](Workpiece& b, TensorId x) {
    return ops::layer_norm(b, x, {1}, {}, 1e-5).result;
  };
  std::vector<std::pair<std::string, Work>> all{
      {"relu", rows(DType::f32, [](auto& b, TensorId x) { return ops::unary(b, x, ops::relu); })},
      {"transpose",
       rows(DType::f32, [](auto& b, TensorId x) { return ops::transpose(b, x, {1, 0}); })},
      {"softmax", rows(DType::f32, softmax)},
      {"softmax_bf16", rows(kHalf, softmax)},
      {"layer_norm", rows(DType::f32, norm)},
      {"layer_norm_bf16", rows(kHalf, norm)},
      {"one_row", linear(1, 4096, 14336)},
      {"sixteen_rows", linear(16, 4096, 14336)},
      {"square", product(4096, 4096, 4096)},
      {"square_fp32", product(4096, 4096, 4096, DType::f32)},
      {"widening", linear(4096, 768, 3072)},
      {"narrowing", linear(4096, 3072, 768)},
      {"few_rows", linear(512, 4096, 4096)},
      {"causal_64", attention({4, 16, 2048, 64}, true)},
      {"causal_128", attention({4, 16, 2048, 128}, true)},
      {"encoder_64", attention({8, 12, 512, 64}, false)},
      {"decode_128", decoding({32, 8, 128}, 32, 4096, 4)},
      {"decode_64", decoding({9, 3, 64}, 128, 4096, 4)},
      {"decode_small_pool", decoding({32, 8, 128}, 16, 2048, 4)},
      {"decode_large_pool", decoding({32, 8, 128}, 16, 2048, 4, 10)},
      {"decode_alone", decoding({32, 8, 64}, 1, 4096, 1)},
      {"prefill_64", prefill({32, 8, 64}, 2048)},
      {"prefill_128", prefill({32, 8, 128}, 2048)},
      {"experts", experts(32768, 2048, 1024)},
      {"experts_few_rows", experts(4096, 2048, 1024)},
      {"experts_gradient", experts(32768, 2048, 1024, true)},
      {"experts_as_one", product(32768, 2048, 1024)}};
  for (const int64_t count : {1, 32, 512}) {
    all.emplace_back(fmt::format("step_{}_out", count), step(count, 2048, 2048, kHalf));
    all.emplace_back(fmt::format("step_{}_up", count), step(count, 2048, 8192, kHalf));
    all.emplace_back(fmt::format("step_{}_down", count), step(count, 8192, 2048, kHalf));
    all.emplace_back(fmt::format("step_{}_fp32", count), step(count, 2048, 2048, DType::f32));
  }
  return all;
}

/// The largest difference as a share of the largest value, over a sample. NaN stays.
double difference(const Array& got, const Array& expected) {
  double most = 0;
  double size = 0;
  for (int64_t i = 0; i < got.size(); i += 1 + (got.size() / 100003)) {
    const double gap = std::abs(got.real_at(i) - expected.real_at(i));
    if (std::isnan(gap) || gap > most) most = gap;
    size = std::max(size, std::abs(expected.real_at(i)));
  }
  return most / size;
}

/// One piece of work, under each schedule that is tried.
class Trials {
 public:
  Trials(std::string name, const Work& work, const Setup& setup)
      : name_(std::move(name)), setup_(setup) {
    graph_ = piece_.finished(work(piece_));
    plan_ = plan_for(graph_, setup.hardware);
    if (!graph_.symbols.empty()) sizes_ = {piece_.inputs[0].dims()[0]};
    usual_ = compiler().initial({});
    const auto is_main = [](const Group& group) {
      return group.family != Family::map && group.family != Family::window &&
             group.family != Family::row && group.family != Family::ordered;
    };
    main_ = std::min<size_t>(std::ranges::find_if(plan_.groups, is_main) - plan_.groups.begin(),
                             usual_.size() - 1);
    add(default_at_own_sizes());
    add(usual_[main_].schedule);
  }

  void add(const Schedule& schedule) {
    if (std::ranges::count(trials_, schedule, &Trial::schedule) == 0) trials_.push_back({schedule});
  }
  void add_neighbours() {
    for (const Schedule& next : neighbours(compiler().problem(main_), trials_[0].schedule)) {
      if (!next.knobs.contains("library")) add(next);
    }
  }
  size_t count() const { return trials_.size(); }

  void build(size_t number) {
    Trial& trial = trials_[number];
    Compiler own = compiler();
    trial.program = own.assemble(own.with(usual_, {{main_, trial.schedule}}, {}));
  }

  /// Prints each result, and says whether all schedules gave the default's. Null only compiles.
  bool run(memory::Driver* driver) const {
    std::optional<GpuRuns> runs;
    if (driver != nullptr) runs.emplace(*driver, piece_.inputs, sizes_);
    std::optional<Array> expected;
    bool agree = true;
    for (const Trial& trial : trials_) {
      Json report = describe(trial);
      if (runs) {
        const auto [seconds, output] = runs->time(trial.program);
        if (!expected) expected = output;
        report["measured_us"] = 1e6 * seconds[main_];
        report["all_kernels_us"] = 1e6 * std::reduce(seconds.begin(), seconds.end());
        report["difference"] = difference(output, *expected);
        // Under a range of rows, a row's bits must not depend on which kernel made it.
        const double allowed = !sizes_.empty() ? 0 : output.type() == kHalf ? 2e-2 : 1e-4;
        agree &= difference(output, *expected) <= allowed;
      }
      fmt::print("{}\n", report.dump());
      std::fflush(stdout);
    }
    return agree;
  }

 private:
  struct Trial {
    Schedule schedule;
    Program program;
  };

  Compiler compiler() const { return {plan_, setup_.hardware, *setup_.backend}; }

  Schedule default_at_own_sizes() const {
    for (const auto& [when, schedule] : schedules_for_few_rows(compiler().problem(main_))) {
      if (when.rows.substitute(values_of(graph_.symbols, sizes_)).value() <= when.most)
        return schedule;
    }
    return usual_[main_].schedule;
  }

  Json describe(const Trial& trial) const {
    Json report{{"name", name_},
                {"schedule", trial.schedule.text()},
                {"is_default", &trial == trials_.data()}};
    const CompiledKernel& code = *trial.program.steps[main_].kernel;
    if (code.model) report["modelled_us"] = 1e6 * code.model(values_of(graph_.symbols, sizes_));
    if (code.resources) {
      report["registers"] = code.resources->registers;
      report["spill_bytes"] = code.resources->spill_bytes;
    }
    return report;
  }

  std::string name_;
  const Setup& setup_;
  Workpiece piece_;
  Graph graph_;
  Plan plan_;
  Dims sizes_;
  Build usual_;
  size_t main_ = 0;
  std::vector<Trial> trials_;
};

/// For each name, the further schedules that the arguments give it.
std::map<std::string, std::vector<Schedule>> read_choices(const std::vector<std::string>& words) {
  std::map<std::string, std::vector<Schedule>> chosen;
  for (const std::string& word : words) {
    const size_t colon = word.find(':');
    std::vector<Schedule>& own = chosen[word.substr(0, colon)];
    if (colon != std::string::npos) own.push_back(parse_schedule(word.substr(colon + 1)).value());
  }
  return chosen;
}

bool time_all(std::vector<std::string> words) {
  const bool sweeps = std::erase(words, "--sweep") > 0;
  auto works = all_work();
  const auto chosen = read_choices(words);
  if (!chosen.empty())
    std::erase_if(works, [&](const auto& own) { return !chosen.contains(own.first); });
  const Setup setup = cuda_setup({.budget = 0, .target = Target::cuda, .arch = "sm_90"});
  std::vector<std::unique_ptr<Trials>> all(works.size());
  parallel_for(std::ssize(works), default_threads(), [&](int64_t i) {
    const auto& [name, work] = works[i];
    all[i] = std::make_unique<Trials>(name, work, setup);
    if (sweeps) all[i]->add_neighbours();
    for (size_t n = 0; !chosen.empty() && n < chosen.at(name).size(); ++n)
      all[i]->add(chosen.at(name)[n]);
  });
  std::vector<std::pair<Trials*, size_t>> trials;
  for (const auto& own : all) {
    for (size_t trial = 0; trial < own->count(); ++trial) trials.emplace_back(own.get(), trial);
  }
  parallel_for(std::ssize(trials), default_threads(),
               [&](int64_t i) { trials[i].first->build(trials[i].second); });
  const auto driver = setup.runs_here ? std::make_unique<memory::Driver>() : nullptr;
  bool agree = !trials.empty();
  for (const auto& own : all) agree &= own->run(driver.get());
  return agree;
}

}  // namespace
}  // namespace sunward::bench

int main(int count, char** arguments) try {
  return sunward::bench::time_all({arguments + 1, arguments + count}) ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
