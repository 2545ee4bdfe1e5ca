// The table operators in CUDA, against those of the CPU, which are tested against Polars.

#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "devices.h"
#include "sunward/systems/tables/cuda/execute.h"
#include "sunward/systems/tables/cuda/slots.h"
#include "sunward/systems/tables/data/hashing.h"

namespace sunward::tables {
namespace {

/// The columns of `awkward_table`.
enum Awkward : uint8_t { kSmall, kSparse, kSkewed, kReal, kWord, kName, kPrice, kNumber, kColumns };

/// All but kSkewed and kNumber have nulls. Floats are quarters, so any order gives the same sum.
Plan awkward_table(int64_t rows, unsigned seed) {
  static const std::vector<std::string> kWords{"",        "a", "ab", std::string("a\0", 2),
                                               "seven77", "é"};
  std::mt19937_64 random(seed);
  const auto budget = std::make_shared<Budget>(kAllRows, "");
  const auto arena = std::make_shared<Arena>(*budget);
  Table table{{}, {{rows}}, {arena}};
  const auto add = [&](const char* format, bool has_nulls, auto value) {
    auto* values = arena->make<decltype(value(0))>(rows);
    uint8_t* valid = has_nulls ? arena->make<uint8_t>(rows) : nullptr;
    for (int64_t row = 0; row < rows; ++row) {
      values[row] = value(row);
      if (valid) valid[row] = random() % 9 != 0;
    }
    table.chunks[0].columns.push_back(
        Column::of({lane_of(table.types.emplace_back(format)), values, valid}));
  };
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  add("i", true, [&](int64_t) { return (4 * below(20)) - 30; });
  add("l", true, [&](int64_t) { return static_cast<int64_t>(scramble(below(rows))); });
  add("l", false, [&](int64_t) { return below(2) == 0 ? 7 : below(4 * rows); });
  add("g", true, [&](int64_t) {
    constexpr double kOdd[] = {0.0, -0.0, NAN, -NAN, INFINITY};
    return below(20) == 0 ? kOdd[below(5)] : 0.25 * static_cast<double>(below(4000) - 2000);
  });
  add("vu", true, [&](int64_t) { return Text::of(kWords[below(std::ssize(kWords))]); });
  add("vu", true, [&](int64_t) {
    char* name = arena->make<char>(40);
    return Text::of({name, fmt::format_to(name, "{}{}", below(2) == 0 ? "a long name, é " : "no. ",
                                          below(rows))});
  });
  add("d:15,2", true, [&](int64_t) { return below(1L << 36) - (1L << 33); });
  add("l", false, [](int64_t row) { return row; });
  return scan(table);
}

/// One for each row. It tells the two zeros apart.
std::vector<uint64_t> digests_of(const Table& table) {
  const auto budget = std::make_shared<Budget>(kAllRows, "");
  std::vector<uint64_t> all;
  for (const Chunk& chunk : table.chunks) {
    Arena arena(*budget);
    std::vector<Vector> vectors;
    for (const Column& column : chunk.columns) {
      const Vector vector = vectors.emplace_back(column.read(0, nullptr, chunk.rows, arena));
      if (vector.lane != Lane::real) continue;
      auto* signs = arena.make<uint8_t>(chunk.rows);
      for (int64_t i = 0; i < chunk.rows; ++i) signs[i] = vector.as<int64_t>()[i] == INT64_MIN;
      vectors.push_back({Lane::boolean, signs, vector.valid});
    }
    std::copy_n(hash_rows(vectors, chunk.rows, 1, arena), chunk.rows, std::back_inserter(all));
  }
  return all;
}

ExpressionPtr test(const char* function, std::vector<ExpressionPtr> arguments,
                   std::vector<Scalar> constants = {}) {
  return call(function, Type("b"), std::move(arguments), std::move(constants));
}

class TablesOnGpu {
 public:
  /// On the imitation, each kernel takes a C++ compiler's time.
  explicit TablesOnGpu(int64_t rows, bool is_thorough = true)
      : rows_(rows), is_thorough_(is_thorough), table_(awkward_table(rows, 1)) {}

  void check_filters() {
    // The product has over 64 bits until it is rounded, and the choice both fails and is null.
    const ExpressionPtr square = call("multiply", Type("d:38,0"), {at(kPrice), at(kPrice)});
    const ExpressionPtr product =
        call("choose", square->type,
             {test("is_null", {square}), literal(Wide{1}, square->type), square});
    const ExpressionPtr tail = call("slice", Type("vu"), {at(kName)}, {Wide{-14}, Wide{13}});
    const ExpressionPtr half = test("less", {at(kReal), literal(0.0, Type("g"))});
    const ExpressionPtr rare = test("and", {test("like", {at(kName)}, {"%, _ %7"}),
                                            test("or", {half, test("is_null", {at(kWord)})})});
    for (const ExpressionPtr& predicate : {half, rare})
      expect_same(project(filter(table_, predicate), {at(kNumber), at(kReal), product, tail}));
    expect_same(concatenate({numbers(slice(filter(table_, half), {-40, 30})), numbers(table_)}));
    EXPECT_THROW(on_gpu(project(table_, {call("cast", Type("c"), {at(kNumber)})})), ValueError);
  }

  void check_joins() {
    const Plan other = awkward_table(rows_ / 2, 2);
    const auto check = [&](const Plan& right, const Join& how, const char* variant) {
      SCOPED_TRACE(testing::Message() << variant << " of type " << static_cast<int>(how.type));
      const Plan joined = join(table_, right, how);
      std::vector outputs{joined->column(kNumber)};
      if (how.gives_pairs()) outputs.push_back(joined->column(kColumns + kNumber));
      EXPECT_EQ(variant_of(expect_same(project(joined, outputs), how.keeps_order), "join"),
                variant);
    };
    using enum JoinType;
    for (const JoinType type : {inner, left, anti})
      check(other, {type, {kSkewed}, {kNumber}}, "direct");
    check(other, {full, {kSparse}, {kSparse}}, "hashed");
    if (!is_thorough_) return;
    check(other, {left, {kNumber}, {kSkewed}, nullptr, false, true}, "direct");
    check(other, {semi, {kName, kSmall}, {kName, kSmall}, nullptr, true}, "hashed");
    // All of its pairs would be a sixteenth of the square of the rows.
    const ExpressionPtr differs =
        test("not_equal", {at(kNumber), column(kColumns + kNumber, Type("l"))});
    check(other, {semi, {kSkewed}, {kSkewed}, differs}, "direct");
    check(slice(other, {0, 3}), {}, "");
  }

  void check_groups() {
    const auto check = [&](std::vector<ExpressionPtr> keys,
                           const std::vector<Aggregate>& aggregates) {
      return variant_of(expect_same(group_by(table_, std::move(keys), aggregates), false), "group");
    };
    const std::vector<Aggregate> several{{"len"},
                                         {"sum", at(kReal)},
                                         {"sum", at(kPrice)},
                                         {"min", at(kReal)},
                                         {"max", at(kSparse)},
                                         {"last", at(kWord)}};
    EXPECT_EQ(check({at(kSmall), at(kWord)}, {{"count", at(kReal)}, {"mean", at(kSmall)}}),
              "small");
    EXPECT_EQ(check({at(kSkewed)}, several), "hashed");
    options_.group_by = "partitioned";
    EXPECT_EQ(check({at(kSparse)}, {{"len"}}), "partitioned");
    options_.group_by = "";
    if (!is_thorough_) return;
    check({}, several);
    check({at(kSparse)}, {});
    EXPECT_EQ(check({at(kNumber)}, {{"sum", at(kSparse)}}), "direct");
    EXPECT_EQ(check({at(kName), at(kSmall)}, {{"len"}}), "hashed");
    check({at(kSmall)}, {{"n_unique", at(kReal)}});
  }

  void check_sorts() {
    const auto check = [&](const Sort& how) {
      const Plan sorted = sort(table_, how);
      return variant_of(expect_same(project(sorted, {at(kNumber), at(how.keys[0].column)})),
                        "sort");
    };
    check({{{kSmall, true, true}, {kSkewed}}});
    EXPECT_EQ(check({{{kReal, true, true}, {kSparse}}, 5}), "top-k");
    if (!is_thorough_) return;
    check({{{kReal, true}, {kSparse, false, true}}});
    check({{{kName, false, true}}, rows_ / 2});
    expect_same(group_by(table_, {at(kSmall)}, {{"quantile", at(kNumber), 0.25}}), false);
  }

  /// The strings take three of the parts that transfers move. Only some chunks have nulls.
  void check_transfers() {
    const Table& one = std::get<Scan>(table_->details).table;
    Table many = one;
    for (int64_t rows = 0; rows < 1100000; rows += many.chunks.back().rows) {
      many.chunks.push_back(one.chunks[0].slice(rows % 7, rows_ - 7));
      if (rows % 3 == 0) many.chunks.back().columns[kSmall].validity = nullptr;
    }
    expect_same(project(scan(many), {at(kSmall), at(kName)}));
  }

  /// Of every type, with and without keys and a predicate, and with sides of no rows and of one.
  void check_every_join() {
    const Plan other = awkward_table(rows_, 2);
    const ExpressionPtr below = test("less", {at(kReal), column(kColumns + kReal, Type("g"))});
    for (const auto& [left, right] : {std::pair(rows_, rows_), {rows_, 1}, {rows_, 0}, {0, 5}})
      for (const std::vector<int>& keys : {std::vector<int>{}, {kSmall}})
        for (const ExpressionPtr& predicate : {ExpressionPtr(), below})
          for (int type = 0; type <= static_cast<int>(JoinType::anti); ++type) {
            const Plan joined = join(slice(table_, {0, left}), slice(other, {0, right}),
                                     {static_cast<JoinType>(type), keys, keys, predicate});
            expect_same(project(joined, {at(kNumber), joined->columns().back()}), false, true);
          }
  }

 private:
  ExpressionPtr at(int index) const { return table_->column(index); }
  Plan numbers(const Plan& input) const { return project(input, {at(kNumber)}); }
  Result on_gpu(const Plan& plan) { return gpu::execute(plan, device_, pool_, options_, false); }

  Result expect_same(const Plan& plan, bool is_ordered = true, bool may_be_empty = false) {
    Result result = on_gpu(plan);
    std::vector<uint64_t> ours = digests_of(result.table);
    std::vector<uint64_t> theirs = digests_of(execute(plan, pool_).table);
    EXPECT_TRUE(may_be_empty || !theirs.empty());
    EXPECT_EQ(ours.size(), theirs.size()) << "in query " << queries_;
    const auto sum = [](const auto& all) { return std::accumulate(all.begin(), all.end(), 0UL); };
    EXPECT_EQ(sum(ours), sum(theirs)) << "the rows differ in query " << queries_;
    if (is_ordered)
      EXPECT_EQ(std::ranges::mismatch(ours, theirs).in1 - ours.begin(), std::ssize(ours))
          << "the order differs in query " << queries_;
    ++queries_;
    return result;
  }

  static std::string variant_of(const Result& result, std::string_view name) {
    for (const OperatorReport& one : result.operators)
      if (one.name.find(name) != std::string::npos) return one.variant;
    return "missing";
  }

  int64_t rows_;
  bool is_thorough_;
  Plan table_;
  gpu::Device device_;
  Options options_;
  Pool pool_{2};
  int queries_ = 0;
};

TablesOnGpu imitated_tables(int64_t rows) {
  use_temporary_home();
  use_cuda_host();
  return TablesOnGpu(rows, whole_sweeps());
}

TEST(CudaHostTables, MatchTheCpuInFilters) { imitated_tables(9000).check_filters(); }
TEST(CudaHostTables, MatchTheCpuInJoins) { imitated_tables(2500).check_joins(); }
TEST(CudaHostTables, MatchTheCpuInGroups) { imitated_tables(9000).check_groups(); }
TEST(CudaHostTables, MatchTheCpuInSorts) {
  imitated_tables(whole_sweeps() ? 80000 : 500).check_sorts();
}

TEST(CudaHostTables, MatchTheCpuInEveryKindOfJoin) {
  if (!whole_sweeps()) GTEST_SKIP() << "it is a sweep";
  imitated_tables(90).check_every_join();
}

TEST(CudaHostTables, LongColumnsInManyChunksComeBackWhole) {
  imitated_tables(3000).check_transfers();
}

TEST(CudaHostTables, AHashTableThatIsTooSmallGrows) {
  use_temporary_home();
  use_cuda_host();
  gpu::Device device;
  const Options options;
  Pool pool(1);
  gpu::Context context(device, pool, options);
  // It is sized for fewer keys than it gets.
  gpu::Slots slots(context, gpu::Rows::all(4), {gpu::row_number()}, {8, 0, "hashed"});
  gpu::TermPtr claimed;
  slots.fill([&](const gpu::TermPtr& slot) {
    claimed = gpu::store(context, gpu::Rows::all(50), {slot})[0];
  });
  const std::vector places = context.download<int64_t>(claimed->stored().values, 50);
  EXPECT_EQ(std::set(places.begin(), places.end()).size(), 50);
  EXPECT_THAT(places, testing::Each(testing::Lt(slots.count())));
}

TEST(RealGpuTables, MatchesTheCpuInFilters) {
  if (const auto why = why_no_gpu()) GTEST_SKIP() << *why;
  TablesOnGpu(600011).check_filters();
}

TEST(RealGpuTables, MatchesTheCpuInTransfers) {
  if (const auto why = why_no_gpu()) GTEST_SKIP() << *why;
  TablesOnGpu(3000).check_transfers();
}

TEST(RealGpuTables, MatchesTheCpuInJoins) {
  if (const auto why = why_no_gpu()) GTEST_SKIP() << *why;
  TablesOnGpu(300007).check_joins();
}

TEST(RealGpuTables, MatchesTheCpuInGroups) {
  if (const auto why = why_no_gpu()) GTEST_SKIP() << *why;
  TablesOnGpu(600011).check_groups();
}

TEST(RealGpuTables, MatchesTheCpuInSorts) {
  if (const auto why = why_no_gpu()) GTEST_SKIP() << *why;
  TablesOnGpu(500009).check_sorts();
}

TEST(NvrtcTables, CompileForAnH100) {
  if (const auto why = why_no_nvrtc()) GTEST_SKIP() << *why;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto compile = [] {
    // The imitation of the driver cannot load what the real compiler gives.
    dlopen(CUDA_HOST_BINARY "/libcuda.so.1", RTLD_NOW);
    use_temporary_home();
    gpu::Device device;
    const std::string terms =
        gpu::source_of({.outputs = {gpu::row_number(), gpu::row_number()}}).text +
        "typedef u64 Word;\nconstexpr int kMeasured = 1, kResidentBlocks = 4, kAllFit = false;\n"
        "constexpr bool kSearches = true;\n"
        "FUNCTION char how_to_combine(int) { return kAddReal; }\n";
    for (const char* kernel :
         {"write", "mark", "compact", "measure", "aggregate", "scan", "count", "scatter"})
      std::fputs(failure_of([&] { device.launch({kernel, terms}, 1, {}); }).value().c_str(),
                 stderr);
    std::exit(0);
  };
  EXPECT_EXIT(compile(), testing::ExitedWithCode(0), "(cuModuleLoadData.*){8}");
}

}  // namespace
}  // namespace sunward::tables
