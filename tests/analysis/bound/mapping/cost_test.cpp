// The closed form against a walk of the loop nest, and the search against brute force.

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "analysis/bound/mapping/simulator.h"
#include "analysis/bound/toy_machine.h"
#include "sunward/analysis/bound/mapping/search.h"

namespace sunward::mapping {
namespace {

constexpr const char* kProduct = "C[m,n] += A[m,k] * B[k,n]";

const std::vector<std::vector<const char*>> kEinsums = {
    {kProduct},
    {"C[b,m,n] += A[b,m,k] * B[k,n]"},
    {"O[k,p] += I[c,p+r] * W[k,c,r]"},
    {"O[k,p] += I[3*p+2*r-1] * W[k,r]"},
    {"O[p,q] += I[2p+r,q+2s] * W[r,s]"},
    {"O[c,p] += I[c,4*p+2*r] * W[c,r]"},
    {"O[p] += I[3p+r+5s] * W[r] * V[s]"},
    {"G[m,n] += A[m,k] * A[n,k]"},
    {"Y[i,j] += X[i,k,l] * B[k,j] * C[l,j]"},
    {"T[] += A[i,i] * B[i,j]"},
    {"S[m,n] += Q[m,d] * K[n,d]", "O[m,e] += S[m,n] * V[n,e]"},
};

Study random_study(std::mt19937_64& random) {
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(1 + (random() % most)); };
  Study study{.mappings = {{}}};
  Workload& workload = study.workload;
  for (const char* einsum : kEinsums[random() % kEinsums.size()]) add_statement(workload, einsum);
  for (int axis = 0; axis < workload.axis_count(); ++axis)
    workload.sizes[axis] = up_to(workload.axis_count() > 3 ? 7 : 13);
  for (Operand& operand : workload.operands) operand.type = up_to(3) == 1 ? DType::f16 : DType::f32;
  PerAxis outer = workload.sizes;
  for (int buffer = 0, levels = static_cast<int>(up_to(3)); buffer < levels; ++buffer) {
    study.architecture.buffers.push_back({"buffer", 1 << 20, 1});
    Level level{buffer, {}, std::vector<int>(workload.axis_count())};
    std::iota(level.order.begin(), level.order.end(), 0);
    std::ranges::shuffle(level.order, random);
    for (const int axis : level.order) {
      outer[axis] = level.tiles[axis] = std::max(up_to(outer[axis]), up_to(outer[axis]));
      if (up_to(6) == 1) level.spatial[axis] = 1 + up_to(2);
    }
    if (buffer == 0 && !spreads_only_shared_loops(workload, level)) level.spatial = Level::ones();
    study.mappings[0].levels.push_back(level);
  }
  study.architecture.flops_per_second = 1;
  return study;
}

void expect_simulated(const Study& study, const Cost& cost, size_t level, size_t i) {
  const Operand& operand = study.workload.operands[i];
  if (level == 0 && operand.is_intermediate) return;
  const Simulator walked(study.workload, study.mappings[0], level, operand);
  const OperandCost& own = cost.levels[level].operands[i];
  EXPECT_EQ(own.read_bytes, walked.read_bytes) << operand.text;
  EXPECT_EQ(own.written_bytes, walked.written_bytes) << operand.text;
  EXPECT_EQ(own.buffer_bytes, walked.buffer_bytes) << operand.text;
  if (i > 0 || study.workload.statements.size() > 1) return;
  EXPECT_EQ(cost.levels[level].copies, std::ssize(walked.points));
  if (level + 1 < cost.levels.size()) return;
  int64_t busiest = 0;
  for (const auto& [place, points] : walked.points) busiest = std::max(busiest, points);
  EXPECT_EQ(cost.seconds, busiest * study.workload.statements[0].flops_per_point);
}

TEST(MappingProperty, EqualsTheSimulator) {
  std::mt19937_64 random(9);
  for (int trial = 0; trial < 10'000 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const Study study = random_study(random);
    const Cost cost = cost_of(study.workload, study.architecture, study.mappings[0]);
    for (size_t level = 0; level < cost.levels.size(); ++level) {
      for (size_t i = 0; i < study.workload.operands.size(); ++i)
        expect_simulated(study, cost, level, i);
    }
  }
}

/// The least traffic for each buffer need, over every tile size and loop order.
std::map<int64_t, int64_t> brute_force_curve(const Workload& workload,
                                             const Architecture& architecture) {
  std::map<int64_t, int64_t> least;
  Mapping mapping{"", {{0, Level::ones(), std::vector<int>(workload.axis_count())}}};
  Level& level = mapping.levels[0];
  std::iota(level.order.begin(), level.order.end(), 0);
  for (int carry = 0; carry < workload.axis_count();) {
    do {
      const Cost cost = cost_of(workload, architecture, mapping);
      int64_t& traffic = least.try_emplace(cost.levels[0].buffer_bytes, INT64_MAX).first->second;
      traffic = std::min(traffic, cost.traffic_bytes());
    } while (std::ranges::next_permutation(level.order).found);
    for (carry = 0; carry < workload.axis_count() && ++level.tiles[carry] > workload.sizes[carry];
         ++carry)
      level.tiles[carry] = 1;
  }
  int64_t best = INT64_MAX;
  std::erase_if(least, [&](const auto& point) {
    return point.second >= std::exchange(best, std::min(best, point.second));
  });
  return least;
}

TEST(MappingProperty, TheSearchFindsWhatBruteForceDoes) {
  std::mt19937_64 random(3);
  const Architecture architecture{{{"buffer", 100}}};
  for (int trial = 0; trial < 60; ++trial) {
    const Workload workload = random_study(random).workload;
    const Search found = search(workload, architecture);
    std::map<int64_t, int64_t> curve;
    for (const auto& [mapping, cost] : found.curve)
      curve[cost.levels[0].buffer_bytes] = cost.traffic_bytes();
    const std::map<int64_t, int64_t> expected = brute_force_curve(workload, architecture);
    EXPECT_TRUE(found.is_exhaustive);
    EXPECT_EQ(curve, expected) << workload.operands[1].text;
    EXPECT_EQ(found.best.cost.traffic_bytes(), std::prev(expected.upper_bound(100))->second);
  }
}

TEST(Mapping, ACoarseSearchComesCloseToTheWholeOne) {
  const Workload workload = workload_of(kProduct, {700, 500, 300});
  const Architecture architecture{{{"buffer", 50'000}}};
  const Search coarse = search(workload, architecture, 20'000);
  EXPECT_FALSE(coarse.is_exhaustive);
  EXPECT_EQ(coarse.best.cost.traffic_bytes(),
            search(workload, architecture).best.cost.traffic_bytes());
}

TEST(MappingProperty, TheCacheAwareBoundNeverExceedsTheBestMapping) {
  std::mt19937_64 random(5);
  int binding = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const auto size = [&] { return static_cast<int64_t>(1 + (random() % (16 << (random() % 5)))); };
    const auto [m, n, k] = std::array{size(), size(), size()};
    const auto [taps, stride] = std::array{1 + (trial % 3), 1 + (trial % 2)};
    Machine machine = toy_machine();
    machine.memories[0] = {"cache", static_cast<int64_t>(64 + (random() % 1500)), 1, 1000};
    const Graph graph = graph_of(fmt::format(
        "input x: f32[{0}, {3}]\ninput w: f32[{4}, {3}, {2}]\n"
        "y: f32[m < {1}, n < {2}] = sum(t < {4}, k < {3}) x[{5} * m + t, k] * w[t, k, n]\n",
        (stride * m) + taps, m, n, k, taps, stride));
    const LevelTraffic bound = compute_bound(graph, machine, CacheState::cold).traffic.back();
    const Workload workload =
        workload_of(fmt::format("y[m,n] += x[{}m+t,k] * w[t,k,n]", stride), {m, n, taps, k});
    const Search found = search(workload, {{{"cache", machine.memories[0].bytes}}}, 20'000);
    ASSERT_TRUE(found.best.cost.fits());
    EXPECT_LE(bound.cache_aware_bytes, found.best.cost.traffic_bytes()) << trial;
    binding += int{bound.cache_aware_bytes > bound.fused_bytes};
  }
  EXPECT_GT(binding, 10);
}

}  // namespace
}  // namespace sunward::mapping
