#include <gmock/gmock.h>

#include <set>

#include "analysis/bound/toy_machine.h"
#include "core/graph/brute_force.h"
#include "core/graph/random_graph.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Work work_of(const Graph& graph) {
  return compute_bound(graph, toy_machine(), CacheState::cold).work;
}
Work work_of(const std::string& statements) { return work_of(graph_of(statements)); }

/// `domain` relates the query i and the key j.
Work attention(int heads, int kv_heads, int queries, int keys, int width,
               const std::string& domain = "true") {
  return work_of(fmt::format(R"(
    input q: f32[{0}, {2}, {4}]
    input k: f32[{1}, {3}, {4}]
    input v: f32[{1}, {3}, {4}]
    kt: f32[h < {0}, d < {4}, j < {3}] = k[h / ({0} / {1}), j, d]
    s: f32[h < {0}, i < {2}, j < {3}] = sum(d < {4}) q[h, i, d] * kt[h, d, j] where {5}
    p: f32[h < {0}, i < {2}, j < {3}] = exp(s[h, i, j])
    y: f32[h < {0}, i < {2}, d < {4}] = sum(j < {3}) p[h, i, j] * v[h / ({0} / {1}), j, d]
        where {5})",
                             heads, kv_heads, queries, keys, width, domain));
}

TEST(Counting, Attention) {
  EXPECT_EQ(attention(2 * 3, 2 * 3, 16, 16, 8).contraction_flops, 49152);
  EXPECT_EQ(attention(1, 1, 8, 8, 4, "j <= i").contraction_flops, 576);
  EXPECT_EQ(attention(1, 1, 2, 8, 4, "j <= i").contraction_flops, 48);
  EXPECT_EQ(attention(1, 1, 2, 8, 4, "j <= i + 6").contraction_flops, 240);
  const Work grouped = attention(8, 2, 4, 4, 16);
  EXPECT_EQ(grouped.contraction_flops, 8192);
  EXPECT_EQ(grouped.bytes_read, (8 * 4 * 16 * 4) + 1024);
}

TEST(Counting, LongCausalAttentionIsCountedInClosedForm) {
  constexpr int64_t kLength = 1 << 17;
  EXPECT_EQ(attention(64, 8, kLength, kLength, 128, "j <= i").contraction_flops,
            kLength * (kLength + 1) / 2 * 64 * 128 * 4);
}

TEST(Counting, ConvolutionsCountOnlyLiveTaps) {
  EXPECT_EQ(work_of(R"(
    input x: f32[4, 5, 5]
    input w: f32[4, 6, 2, 2]
    y: f32[c < 6, i < 10, j < 10] = sum(k < 4, r < 2, s < 2)
        x[k, (i - r) / 2, (j - s) / 2] * w[k, c, r, s]
        where (i - r) % 2 == 0 and (j - s) % 2 == 0 and i >= r and j >= s)")
                .contraction_flops,
            4800);
  EXPECT_EQ(work_of(R"(
    input x: f32[8, 6, 6]
    input w: f32[8, 3, 3]
    y: f32[c < 8, i < 4, j < 4] = sum(r < 3, s < 3) x[c, i + r, j + s] * w[c, r, s])")
                .contraction_flops,
            2304);
  const std::string start = R"(
    input x: f32[32, 10]
    input w: f32[32, 32, 3]
    padded: f32[k < 32, i < 12] = x[k, i - 1 if 1 <= i < 11]
    y: f32[c < 32, i < 10] = sum(k < 32, r < 3) w[c, k, r] * )";
  for (const char* tap : {"x[k, i + r - 1] where 0 <= i + r - 1 < 10",
                          "x[k, i + r - 1 if 0 <= i + r - 1 < 10]", "padded[k, i + r]"}) {
    EXPECT_EQ(work_of(start + tap).contraction_flops, 57344) << tap;
  }
}

TEST(Counting, ABroadcastOperandIsReadOnce) {
  EXPECT_EQ(work_of(R"(
    input a: f32[3, 4]
    input b: f32[5, 4, 2]
    wide: f32[n < 5, i < 3, k < 4] = a[i, k]
    y: f32[n < 5, i < 3, j < 2] = sum(k < 4) wide[n, i, k] * b[n, k, j])"),
            (Work{240, 0, 208, 120}));
}

TEST(Counting, AnUnrolledScan) {
  std::string text = "input w: f32[12, 8, 8]\ninput h0: f32[4, 8]\n";
  for (int t = 0; t < 12; ++t) {
    text += fmt::format("{}: f32[i < 4, j < 8] = sum(k < 8) h{}[i, k] * w[{}, k, j]\n",
                        t == 11 ? "y" : fmt::format("h{}", t + 1), t, t);
  }
  EXPECT_EQ(work_of(text), (Work{6144, 0, (12 * 256) + 128, 128}));
}

TEST(Counting, AGatherCountsTheLeastThatDataAllows) {
  const std::string table = "input table: f32[50000, 64]\n";
  const std::string gather = "y: f32[t < 4, c < 64] = table[@ids[t], c]";
  EXPECT_EQ(work_of(table + "input ids: i64[4]\n" + gather).bytes_read, 32 + 256);
  EXPECT_EQ(work_of(table + "const ids: i64[4] = [7, 9, 7, 0]\n" + gather).bytes_read,
            32 + (3 * 256));
}

TEST(Counting, ATiedTableIsReadOnce) {
  EXPECT_EQ(work_of(R"(
    input ids: i64[4]
    const table: f32[100, 8] = random(1, 0, 1)
    x: f32[t < 4, c < 8] = table[@ids[t], c]
    head: f32[c < 8, v < 100] = table[v, c]
    y: f32[t < 4, v < 100] = sum(c < 8) x[t, c] * head[c, v])"),
            (Work{6400, 0, 3200 + 32, 1600}));
}

TEST(Counting, OnlyRoutedExpertsCount) {
  EXPECT_EQ(work_of(R"(
    input x: f32[4, 16]
    input router: f32[16, 8]
    input experts: f32[8, 16, 16]
    score: f32[t < 4, e < 8] = sum(k < 16) x[t, k] * router[k, e]
    top: i64[t < 4, e < 2] = argsort(e < 8 descending) score[t, e]
    y: f32[t < 4, n < 16] = sum(s < 2, k < 16) x[t, k] * experts[@top[t, s], k, n])")
                .contraction_flops,
            4096 + 1024);
}

TEST(Counting, TellsContractionsFromOtherSums) {
  const auto flops = [](const std::string& sum) {
    const Work work = work_of(R"(
      input x: f32[5, 8]
      input h: f16[5, 8]
      copy: f32[k < 8, i < 5] = x[i, k]
      y: f32[i < 5] = )" + sum);
    return std::pair(work.contraction_flops, work.other_flops);
  };
  using Flops = std::pair<int64_t, int64_t>;
  EXPECT_EQ(flops("sum(k < 8) x[i, k] * f32(h[i, k])"), Flops(80, 0));
  EXPECT_EQ(flops("sum(k < 8) 0.5 * x[i, k] * x[0, k]"), Flops(80, 0));
  EXPECT_EQ(flops("sum(k < 1) x[i, k] * x[0, k]"), Flops(10, 0));
  EXPECT_EQ(flops("sum(k < 8) x[i, k] * x[i, k]"), Flops(0, 80));
  EXPECT_EQ(flops("sum(k < 8) x[i, k] * copy[k, i]"), Flops(0, 80));
  EXPECT_EQ(flops("sum(k < 8) x[i, k] * x[i, 0]"), Flops(0, 80));
  EXPECT_EQ(flops("max(k < 8) x[i, k] * x[0, k]"), Flops(0, 80));
  EXPECT_EQ(flops("sum(k < 8) x[i, k] / sqrt(x[i, 0])"), Flops(0, 85));
  EXPECT_EQ(flops("sum(k < 0) x[i, k] * x[0, k]"), Flops(0, 0));
}

TEST(Counting, AMaskAlsoHidesTheWorkThatFollowsIt) {
  const auto flops = [](const std::string& addend) {
    return work_of(fmt::format(R"(
      input x: f32[10, 10]
      input dense: f32[10, 10]
      masked: f32[i < 10, j < 10] = select(holds(j <= i and j >= i - 1), x[i, j], -inf)
      top: f32[i < 10] = max(j < 10) masked[i, j]
      turned: f32[j < 10, i < 10] = exp(masked[i, j] - top[i])
      y: f32[i < 10] = sum(j < 10) turned[j, i] + {})",
                               addend))
        .other_flops;
  };
  // 19 pairs are live. Each has a maximum, a difference and an exponential.
  EXPECT_EQ(flops("top[i]"), (3 * 19) + (2 * 19));
  EXPECT_EQ(flops("dense[i, j]"), (3 * 19) + (2 * 100));
}

TEST(Counting, ConstantsAreFoldedAndDeadNodesDropped) {
  EXPECT_EQ(work_of(R"(
    input x: f32[8]
    input unused: f32[8]
    const w: f32[100, 8] = random(1, 0, 1)
    const scale: f32[8] = random(2, 0, 1)
    dead: f32[i < 8] = exp(unused[i])
    scaled: f32[i < 8] = w[3, i] * sqrt(scale[i])
    y: f32[i < 8] = x[i] * scaled[i] + exp(w[3, i]))"),
            (Work{0, 16, 96, 32}));
}

TEST(Counting, HugeReshapesAndSlicesAreExact) {
  EXPECT_EQ(work_of(R"(
    input x: f32[4096, 4096, 3072]
    flat: f32[i < 4096 * 4096 * 3072] = x[i / (4096 * 3072), i / 3072 % 4096, i % 3072]
    heads: f32[b < 4096, t < 4096, h < 48, d < 64] = flat[((b * 4096 + t) * 48 + h) * 64 + d]
    y: f32[b < 4096, t < 4096, h < 16, d < 64] = heads[b, t, h, d] + heads[b, t, h + 8, d])")
                .bytes_read,
            int64_t{4096} * 4096 * 24 * 64 * 4);
}

TEST(Counting, AScatterNeedNotReadWhatItReplaces) {
  const std::string start = "input x: f32[10]\ninput at: i64[3]\ny: f32[10] = scatter ";
  EXPECT_EQ(work_of(start + "(j < 3) x[at[j]] <- 1"), (Work{0, 0, 28 + 24, 40}));
  EXPECT_EQ(work_of(start + "sum(j < 3) x[at[j]] <- 1"), (Work{0, 3, 40 + 24, 40}));
}

TEST(Counting, WhatCannotBeCountedIsAnError) {
  const std::string start = "input x: f32[4]\nlayer \"odd\" Mask\n";
  EXPECT_THAT(
      [&] { work_of(start + "y: f32[i < 99999] = sum(j < 99999) x[0] where (i * j) % 7 >= 3"); },
      ThrowsMessage<InputError>(HasSubstr("layer 'odd' (Mask) cannot be counted")));
  EXPECT_THAT([&] { work_of(start + "y: f32[i < 9999999999] = sum(j < 9999999999) x[0]"); },
              ThrowsMessage<InputError>(HasSubstr("overflows")));
  EXPECT_THAT([&] { work_of("size seq: 1 to 9\ninput x: f32[seq]\ny: f32[i < seq] = x[i]"); },
              ThrowsMessage<InputError>(HasSubstr("--dim seq=VALUE")));
}

Expr random_load(RandomGraphs& random, const Builder& b, TensorId id, const Indices& axes) {
  Indices at;
  Predicate guard;
  for (const Size& extent : b.shape(id)) {
    const Index& plain = axes[random.between(0, std::ssize(axes) - 1)];
    at.push_back(random.one_in(2) ? plain : random.index(axes, 1));
    guard = guard & Predicate::inside(at.back(), extent);
  }
  return b.graph().at(id, at, guard);
}

/// Follows one element back to an input, and notes it. False if a guard fails on the way.
bool touch(const Graph& graph, const Expr& load, const brute_force::Point& point,
           std::set<std::pair<TensorId, Dims>>& touched) {
  if (!load->is_load() || !brute_force::holds_at(load->guard, point)) return false;
  Dims at;
  for (const Index& index : load->indices) at.push_back(brute_force::value_at(index, point));
  const int place = producers_of(graph)[load->source];
  if (place < 0) {
    touched.emplace(load->source, at);
    return true;
  }
  brute_force::Point inner;
  for (size_t d = 0; d < at.size(); ++d) inner[graph.nodes[place].axes[d].name] = at[d];
  return touch(graph, graph.nodes[place].body, inner, touched);
}

TEST(CountingProperty, TermsAndBytesMatchAVisitOfEveryPoint) {
  int contractions = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    RandomGraphs random(seed);
    Builder b;
    const TensorId x = b.input("x", DType::f32, random.shape(1, 3, 9));
    TensorId view = x;
    for (int64_t i = random.between(0, 2); i > 0; --i) {
      view =
          b.map(random.shape(1, 3, 8), [&](auto& at) { return random_load(random, b, view, at); });
    }
    const TensorId y = b.reduce(
        Reducer::sum, random.shape(1, 2, 5), random.shape(1, 2, 5), [&](Indices axes, auto& over) {
          axes.insert(axes.end(), over.begin(), over.end());
          const Expr first = random_load(random, b, view, axes);
          return Builder::Term{first * random_load(random, b, x, axes), random.predicate(axes)};
        });
    b.output(y, "y");

    const Node& node = b.graph().nodes.back();
    if (!node.body->is(Op::mul)) continue;
    std::set<std::pair<TensorId, Dims>> touched;
    int64_t terms = 0;
    brute_force::for_each_point(node.all_axes(), [&](const brute_force::Point& point) {
      if (!brute_force::holds_at(node.reduce()->domain, point)) return;
      const bool first = touch(b.graph(), node.body->operands[0], point, touched);
      terms += touch(b.graph(), node.body->operands[1], point, touched) && first ? 1 : 0;
    });
    const Work work = work_of(b.graph());
    ASSERT_EQ(work.bytes_read, 4 * std::ssize(touched)) << print_graph(b.graph());
    if (work.contraction_flops == 0) continue;
    ASSERT_EQ(work.contraction_flops, 2 * terms) << print_graph(b.graph());
    ++contractions;
  }
  EXPECT_GT(contractions, 80);
}

}  // namespace
}  // namespace sunward
