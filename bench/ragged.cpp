// ragged [attention|experts]: times paged attention beside the memory's bandwidth, and a grouped
// product beside a dense one of the same work. Each figure is a median of interleaved ratios.

#include "sunward/core/graph/ops/ragged.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/compile_module.h"
#include "sunward/compiler/target/cpu/backend.h"
#include "sunward/core/graph/ops/attention.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/passes.h"
#include "sunward/module.h"

namespace sunward {
namespace {

constexpr int64_t kSlots = 16;
constexpr auto kDistinct = ValueRange::Example::distinct;

/// A thousand random numbers over and over, which is quick for gigabytes.
Array noise(const Dims& dims) {
  std::minstd_rand random(element_count(dims));
  std::vector<float> some(1009);
  for (float& value : some) value = std::uniform_real_distribution(-1.0F, 1.0F)(random);
  Array array(DType::f32, dims);
  auto* values = reinterpret_cast<float*>(array.data());
  for (int64_t i = 0; i < array.size(); i += std::ssize(some))
    std::copy_n(some.begin(), std::min(std::ssize(some), array.size() - i), values + i);
  return array;
}

/// A model of one output, with its inputs.
class Contender : public Builder {
 public:
  TensorId in(const Array& array) {
    inputs_.push_back(array);
    return input(fmt::format("x{}", inputs_.size()), array.type(), to_shape(array.dims()));
  }
  TensorId table(const Dims& numbers, Range range) {
    return declare_range(in(Array::of_integers(DType::i32, {std::ssize(numbers)}, numbers)),
                         {range});
  }

  std::function<void()> compiled(TensorId result) {
    static const auto pool = std::make_shared<Pool>();
    output(result, "y");
    const TemporaryFolder folder;
    compile_module({{"main", remove_dead_nodes(graph())}}, cpu::Backend(host_isa()),
                   cpu_hardware(host_isa(), pool->threads()), {.is_proved = false}, folder.path());
    const auto module = std::make_shared<Module>(folder.path(), pool);
    return [module, inputs = inputs_] { module->entry("main").run(inputs); };
  }

 private:
  std::vector<Array> inputs_;
};

std::vector<std::vector<double>> race(const std::vector<std::function<void()>>& contenders) {
  return time_interleaved(contenders, {.min_rounds = 15, .seconds = 3});
}

double speed_over(const std::vector<double>& own, const std::vector<double>& peer) {
  return paired_ratio(peer, own).median;
}

struct Heads {
  int64_t queries, keys, width;
};

std::function<void()> paged(const Heads& heads, const Dims& sequences, const Dims& positions,
                            int64_t pages_each, int64_t pool) {
  Contender b;
  const int64_t count = sequences.back() + 1;
  const TensorId query = b.in(noise({std::ssize(sequences), heads.queries, heads.width}));
  const ops::PagedCache cache{b.in(noise({pool, heads.keys, heads.width, kSlots})),
                              b.in(noise({pool, heads.keys, kSlots, heads.width}))};
  const ValueRange pages{{0, pool - 1}, kDistinct};
  const ops::RaggedBatch batch{
      b.table(sequences, {0, count - 1}), b.table(positions, {0, (pages_each * kSlots) - 1}),
      b.declare_range(b.in(example_values(DType::i32, {count, pages_each}, pages, 1)), pages)};
  return b.compiled(ops::paged_attention(b, query, cache, batch));
}

/// The memory's bandwidth: a sum of consecutive elements, at four places at once for each thread.
std::function<void()> plain_read(int64_t elements) {
  constexpr int64_t kTasks = 16;
  constexpr int64_t kStreams = 4;
  constexpr int64_t kLanes = 64;
  Contender b;
  const TensorId all =
      b.in(noise({kTasks, kStreams, elements / (kTasks * kStreams * kLanes), kLanes}));
  return b.compiled(b.reduce(Reducer::sum, {kTasks, kLanes}, {b.shape(all)[2]},
                             [&](const Indices& at, const Indices& over) {
                               const auto stream = [&](int64_t which) {
                                 return b.at(all, {at[0], which, over[0], at[1]});
                               };
                               return Builder::Term{(stream(0) + stream(1)) +
                                                    (stream(2) + stream(3))};
                             }));
}

/// Sixteen sequences, of lengths from a half to the whole of one that makes 400 MB live.
void time_decoding(const Heads& heads) {
  const int64_t token_elements = 2 * heads.keys * heads.width;
  const int64_t longest = (int64_t{1} << 23) / token_elements / kSlots * kSlots;
  Dims sequences(16);
  std::iota(sequences.begin(), sequences.end(), 0);
  const Array last = example_values(DType::i32, {16}, {{longest / 2, longest - 1}}, 2);
  Dims positions;
  for (const int64_t i : sequences) positions.push_back(last.at(i).integer);
  const int64_t live = std::accumulate(positions.begin(), positions.end(), int64_t{16});
  const auto times = race({plain_read(live * token_elements),
                           paged(heads, sequences, positions, longest / kSlots, longest),
                           paged(heads, sequences, positions, longest / kSlots, 10 * longest)});
  const double bytes = 4.0 * static_cast<double>(live * token_elements);
  fmt::print(
      "decode, {} heads on {}, {} wide: {:.1f} GB/s, {:.0f}% of a sum's bandwidth; {:.2f}x the "
      "time in a pool ten times as large\n",
      heads.queries, heads.keys, heads.width, bytes / median(times[1]) / 1e9,
      100 * speed_over(times[1], times[0]), speed_over(times[1], times[2]));
}

/// The last 256 tokens of 2,048.
void time_prefill(const Heads& heads) {
  constexpr int64_t kChunk = 256;
  constexpr int64_t kLength = 2048;
  Dims positions(kChunk);
  std::iota(positions.begin(), positions.end(), kLength - kChunk);
  Contender dense;
  const TensorId query = dense.in(noise({1, heads.queries, kChunk, heads.width}));
  const TensorId keys = dense.in(noise({1, heads.keys, kLength, heads.width}));
  const TensorId values = dense.in(noise({1, heads.keys, kLength, heads.width}));
  const ops::AttentionOptions causal{.reach_after = 0, .first_query = kLength - kChunk};
  const auto times =
      race({dense.compiled(ops::attention(dense, query, keys, values, causal).result),
            paged(heads, Dims(kChunk, 0), positions, kLength / kSlots, kLength / kSlots)});
  fmt::print("prefill, {} heads on {}, {} wide: {:.2f}x the speed of attention without pages\n",
             heads.queries, heads.keys, heads.width, speed_over(times[1], times[0]));
}

/// Group g gets a share of 1 / (g + 1), as Zipf's law has it.
Dims skewed_sizes(int64_t rows, int64_t groups) {
  double harmonic = 0;
  for (int64_t g = 1; g <= groups; ++g) harmonic += 1 / static_cast<double>(g);
  Dims sizes;
  for (int64_t g = 1; g <= groups; ++g)
    sizes.push_back(
        static_cast<int64_t>(static_cast<double>(rows) / static_cast<double>(g) / harmonic));
  sizes[0] += rows - std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  std::ranges::shuffle(sizes, std::minstd_rand(rows));
  return sizes;
}

void time_experts(int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kGroups = 32;
  const Array x = noise({rows, depth});
  const Array gradient = noise({rows, columns});
  const Array weights = noise({kGroups, depth, columns});
  std::array<Contender, 4> b;
  const auto groups = [&](Contender& own) {
    return ops::group_rows(own, own.table(skewed_sizes(rows, kGroups), {0, rows}), rows);
  };
  const auto times = race(
      {b[0].compiled(ops::matmul(b[0], b[0].in(x), b[0].constant(noise({depth, columns})))),
       b[1].compiled(ops::grouped_product(b[1], b[1].in(x), b[1].constant(weights), groups(b[1]))),
       b[2].compiled(
           ops::grouped_input_gradient(b[2], b[2].in(gradient), b[2].in(weights), groups(b[2]))),
       b[3].compiled(
           ops::grouped_weight_gradient(b[3], b[3].in(x), b[3].in(gradient), groups(b[3])))});
  fmt::print(
      "{} rows of {} to {} in 32 groups: {:.0f}% of a dense product's {:.0f} GFLOP/s; gradients of "
      "the input {:.0f}%, of the weights {:.0f}%\n",
      rows, depth, columns, 100 * speed_over(times[1], times[0]),
      2e-9 * static_cast<double>(rows * depth * columns) / median(times[0]),
      100 * speed_over(times[2], times[0]), 100 * speed_over(times[3], times[0]));
}

void time_all(std::string_view which) {
  if (which != "experts") {
    for (const Heads& heads : {Heads{9, 3, 64}, {32, 8, 128}, {12, 12, 64}}) {
      time_decoding(heads);
      time_prefill(heads);
    }
  }
  if (which == "attention") return;
  for (const int64_t rows : {4096, 2048, 512}) time_experts(rows, 1024, 512);
}

}  // namespace
}  // namespace sunward

int main(int count, char** arguments) try {
  sunward::time_all(count > 1 ? arguments[1] : "");
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
