// Caches of a few kilobytes make chains of models that the interpreters get through.

#include "sunward/compiler/rewrite/chain.h"

#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"
#include "support/random_model.h"
#include "support/run_plan.h"
#include "support/wander.h"

namespace sunward {
namespace {

using cases::Maker;

struct Seen {
  int chains = 0;
  int nested = 0;
  int with_edges = 0;
};

void count_chains(const Plan& plan, bool is_nested, Seen& seen) {
  for (const Group& group : plan.groups) {
    if (!group.chain) continue;
    ++(is_nested ? seen.nested : seen.chains);
    seen.with_edges += group.chain->runs.size() > 1 ? 1 : 0;
    count_chains(group.chain->runs[0].plan, /*is_nested=*/true, seen);
  }
}

void expect_right_in_chains(const Graph& graph, const std::vector<Array>& inputs,
                            int64_t cache_bytes, Seen& seen) {
  const int threads = cache_bytes % 3 == 0 ? 2 : 1;
  const Plan plan = chain_groups(make_plan(graph, 1), cache_bytes, threads);
  if (std::ranges::count(plan.groups, Family::chain, &Group::family) == 0) return;
  SCOPED_TRACE(cache_bytes);
  count_chains(plan, /*is_nested=*/false, seen);
  std::mt19937 random(cache_bytes);
  const auto tuned = [&](const Problem& problem) {
    ScheduledKernel scheduled = build_kernel(problem, cases::wander(problem, 2, random));
    scheduled.kernel = tile::parse_kernel(tile::print_kernel(scheduled.kernel));
    return scheduled;
  };
  expect_close(run_plan(plan, {8, 16, cache_bytes, threads}, inputs, tuned),
               interpret(graph, inputs));
}

/// Windows that overlap, on a batch that can be cut first.
cases::Outputs inverted_residual(Maker& m) {
  const TensorId x = m.in({2, 4, 37, 6});
  const TensorId wide = m.relu(m.pointwise(x, 24));
  return {m.plus(m.pointwise(m.relu(m.conv(wide, 24, Maker::window(3, 1, 1), 24)), 4), x)};
}

TEST(Chains, AreRightForEveryCase) {
  std::vector<cases::Case> all = cases::cpu_cases();
  all.push_back({"inverted_residual", inverted_residual});
  Seen seen;
  for (const cases::Case& which : all) {
    SCOPED_TRACE(which.name);
    const auto [graph, inputs] = cases::instantiate(which);
    for (const int64_t cache_bytes : {1536, 4096, 16384})
      expect_right_in_chains(graph, inputs, cache_bytes, seen);
  }
  EXPECT_GE(seen.chains, 15);
  EXPECT_GE(seen.nested, 2);
  EXPECT_GE(seen.with_edges, 3);
}

TEST(Chains, AreRightForRandomModels) {
  Seen seen;
  for (int seed = 0; seed < (whole_sweeps() ? 2000 : 100); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = cases::RandomModel(seed, cases::RandomModel::Sizes::fixed).build();
    expect_right_in_chains(graph, cases::random_inputs(graph), int64_t{96} << (seed % 4), seen);
  }
  EXPECT_GE(seen.chains, 5);
}

TEST(Chains, LeaveAloneWhatFitsTheCache) {
  const Plan plan = make_plan(cases::instantiate({"block", inverted_residual}).graph, 1);
  EXPECT_EQ(chain_groups(plan, 1 << 20, 2).groups.size(), plan.groups.size());
}

}  // namespace
}  // namespace sunward
