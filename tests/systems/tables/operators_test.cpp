#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>

#include "sunward/systems/tables/data/arrow.h"
#include "sunward/systems/tables/execute.h"
#include "sunward/systems/tables/operators/group_index.h"

namespace sunward::tables {
namespace {

using Numbers = std::vector<int64_t>;

Plan scan_of(const std::vector<const Numbers*>& columns) {
  Table table{{}, {{std::ssize(*columns[0])}}};
  for (const Numbers* numbers : columns) {
    table.types.emplace_back("l");
    table.chunks[0].columns.push_back(Column::of({Lane::integer, numbers->data()}));
  }
  return scan(table);
}

std::vector<Numbers> numbers_in(ArrowArrayStream& stream) {
  const Table table = import_table(&stream);
  const auto budget = std::make_shared<Budget>(kAllRows, "");
  Arena arena(*budget);
  std::vector<Numbers> columns(table.types.size());
  for (const Chunk& chunk : table.chunks)
    for (size_t i = 0; i < columns.size(); ++i)
      std::copy_n(chunk.columns[i].read(0, nullptr, chunk.rows, arena).as<int64_t>(), chunk.rows,
                  std::back_inserter(columns[i]));
  return columns;
}

ArrowArrayStream stream_of(const Plan& plan, std::vector<std::string> names,
                           const Options& options = {}) {
  Pool pool(3);
  ArrowArrayStream stream;
  export_table(execute(plan, pool, options).table, std::move(names), &stream);
  return stream;
}

/// The result's columns, after a trip through Arrow's stream interface.
std::vector<Numbers> run(const Plan& plan, const Options& options = {}) {
  ArrowArrayStream stream = stream_of(plan, std::vector<std::string>(plan->width()), options);
  return numbers_in(stream);
}

TEST(Query, GoesByNames) {
  const Numbers keys{1, 2, 1}, sizes{10, 20, 30};
  ArrowArrayStream stream = stream_of(scan_of({&keys, &sizes}), {"key", "size"});
  const Query rows = Query::scan(&stream);
  const Query pairs = rows.join(rows, {{"key", "key"}}, JoinType::inner,
                                Value::call("less", "b", {"size", "size_right"}));
  EXPECT_THAT(pairs.names(), testing::ElementsAre("key", "size", "key_right", "size_right"));
  const Query all =
      Query::concatenate({pairs.select({{"key", "key"}, {"size", "size_right"}}), rows});
  Pool pool(2);
  all.group_by({"size"}, {{"rows", "len"}}).sort({{"size"}}).slice(-2).run(pool, &stream);
  EXPECT_EQ(numbers_in(stream), (std::vector<Numbers>{{20, 30}, {1, 2}}));

  EXPECT_THAT(
      [&] { rows.filter("price"); },
      testing::ThrowsMessage<InputError>(testing::HasSubstr("'price'; choose from key, size")));
  EXPECT_THROW(rows.select({{"a", "key"}, {"a", "size"}}), InputError);
  EXPECT_THROW(Query::concatenate({rows, pairs}), InputError);
  EXPECT_THROW(Query::concatenate({}), InputError);
}

TEST(Operators, JoinGroupAndSortAsPlainLoopsDo) {
  std::mt19937 random(1);
  Numbers keys(30000), values(keys.size()), wanted(400);
  for (int64_t& key : keys) key = static_cast<int64_t>(random() % 700) * 37;
  for (int64_t& key : wanted) key = static_cast<int64_t>(random() % 900) * 37;
  std::iota(values.begin(), values.end(), 0);
  std::ranges::sort(wanted);
  std::map<int64_t, int64_t> sums;
  for (size_t i = 0; i < keys.size(); ++i)
    if (const auto matches = std::ranges::equal_range(wanted, keys[i]); !matches.empty())
      sums[keys[i]] += values[i] * std::ssize(matches);
  std::vector<Numbers> expected(2);
  for (const auto& [key, sum] : sums) {
    expected[0].push_back(key);
    expected[1].push_back(sum);
  }

  const Plan joined =
      join(scan_of({&keys, &values}), scan_of({&wanted}), {JoinType::inner, {0}, {0}});
  const Plan plan =
      sort(group_by(joined, {joined->column(0)}, {{"sum", joined->column(1)}}), {{{0}}});
  for (const char* variant : {"", "direct", "ranked", "hashed", "partitioned", "merged"})
    EXPECT_EQ(run(plan, {.join = variant}), expected) << variant;
  for (const char* variant : {"direct", "hashed", "partitioned", "sorted"})
    EXPECT_EQ(run(plan, {.group_by = variant}), expected) << variant;
}

TEST(Operators, OuterSemiAndAntiJoinsTakePredicates) {
  const Numbers keys{1, 1, 2, 3}, sizes{10, 20, 30, 40};
  for (const size_t copies : {1, 50}) {  // Either side is the smaller once.
    const Numbers other_keys(copies, 1), limits(copies, 15);
    const auto sizes_after = [&](JoinType type) {
      const ExpressionPtr fits =
          call("less", Type("b"), {column(1, Type("l")), column(3, Type("l"))});
      const Plan joined =
          join(scan_of({&keys, &sizes}), scan_of({&other_keys, &limits}), {type, {0}, {0}, fits});
      return run(sort(joined, {{{1}}}))[1];
    };
    EXPECT_EQ(sizes_after(JoinType::semi), Numbers{10});
    EXPECT_EQ(sizes_after(JoinType::anti), (Numbers{20, 30, 40}));
    Numbers all(copies, 10);
    all.insert(all.end(), {20, 30, 40});
    EXPECT_EQ(sizes_after(JoinType::left), all);
  }
}

TEST(Operators, PlansAreChecked) {
  const Numbers numbers{1};
  const Plan input = scan_of({&numbers});
  EXPECT_THROW(filter(input, input->column(0)), InputError);
  EXPECT_THROW(project(input, {column(0, Type("g"))}), InputError);
  EXPECT_THROW(sort(input, {{{1}}}), InputError);
  EXPECT_THROW(group_by(input, {}, {{"mode", input->column(0)}}), InputError);
  EXPECT_THROW(call("like", Type("b"), {input->column(0)}, {"%"}), InputError);
}

TEST(GroupIndex, KeepsKeysWithOneHashApart) {
  const auto budget = std::make_shared<Budget>(kAllRows, "");
  Arena arena(*budget);
  // The second key can undo any difference that the first has made to the hash.
  const Numbers first{std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max(),
                      std::numeric_limits<int64_t>::max()};
  const Vector first_keys[] = {{Lane::integer, first.data()}};
  const auto* partial =
      reinterpret_cast<const int64_t*>(hash_rows(first_keys, 3, process_seed(), arena));
  const Vector keys[] = {first_keys[0], {Lane::integer, partial}};
  const uint64_t* hashes = hash_rows(keys, 3, process_seed(), arena);
  ASSERT_EQ(hashes[0], hashes[1]);

  const Type types[] = {Type("l"), Type("l")};
  GroupIndex index(types, {}, *budget);
  for (int batch = 0; batch < 2; ++batch) {
    Row ids[3];
    index.assign(keys, 3, ids, arena);
    EXPECT_THAT(ids, testing::ElementsAre(0, 1, 1));
  }
}

TEST(DistinctSketch, IsWithinATenthAtEverySize) {
  DistinctSketch sketch;
  EXPECT_EQ(sketch.estimate(), 0);
  for (uint64_t count = 1, next = 10; count <= 1000000; ++count) {
    const uint64_t hashes[] = {scramble(count), scramble(count / 2 + 1)};
    sketch.add(hashes, 2);
    if (count != next) continue;
    EXPECT_NEAR(sketch.estimate() / static_cast<double>(count), 1, 0.1) << count;
    next *= 3;
  }
}

}  // namespace
}  // namespace sunward::tables
