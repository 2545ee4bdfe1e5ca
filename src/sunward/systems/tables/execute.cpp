#include "sunward/systems/tables/execute.h"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>

#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/operators/collect.h"
#include "sunward/systems/tables/operators/group_by.h"
#include "sunward/systems/tables/operators/join.h"
#include "sunward/systems/tables/operators/sort.h"

namespace sunward::tables {
namespace {

using Needs = std::vector<bool>;

/// The columns of each input that a node reads, given those of its own that are read.
std::vector<Needs> needs_of_inputs(const Node& node, const Needs& needed) {
  if (const auto* join = std::get_if<Join>(&node.details)) {
    const int left = node.inputs[0]->width();
    Needs all = needed;
    all.resize(left + node.inputs[1]->width());
    if (join->predicate) mark_columns(*join->predicate, all);
    for (const int key : join->left_keys) all[key] = true;
    for (const int key : join->right_keys) all[left + key] = true;
    return {Needs(all.begin(), all.begin() + left), Needs(all.begin() + left, all.end())};
  }
  if (node.inputs.empty()) return {};
  Needs input = needed;
  if (const auto* project = std::get_if<Project>(&node.details)) {
    input.assign(node.inputs[0]->width(), false);
    for (size_t i = 0; i < needed.size(); ++i)
      if (needed[i]) mark_columns(*project->outputs[i], input);
  } else if (const auto* group_by = std::get_if<GroupBy>(&node.details)) {
    input.assign(node.inputs[0]->width(), false);
    for (const ExpressionPtr& key : group_by->keys) mark_columns(*key, input);
    for (const Aggregate& aggregate : group_by->aggregates)
      if (aggregate.argument) mark_columns(*aggregate.argument, input);
  } else if (const auto* filter = std::get_if<Filter>(&node.details)) {
    mark_columns(*filter->predicate, input);
  } else if (const auto* sort = std::get_if<Sort>(&node.details)) {
    for (const SortKey& key : sort->keys) input[key.column] = true;
  }
  input.resize(node.inputs[0]->width());
  return std::vector<Needs>(node.inputs.size(), input);
}

/// Turns a plan into pipelines, and runs those whose results others wait for.
class Executor {
 public:
  Executor(const Plan& root, Context& context) : context_(context) {
    std::vector<const Node*> order;
    list_inputs_first(*root, order);
    uses_[root.get()].needed.assign(root->width(), true);
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      const std::vector<Needs> needs = needs_of_inputs(**node, uses_[*node].needed);
      for (size_t i = 0; i < needs.size(); ++i) {
        Needs& all = uses_[(*node)->inputs[i].get()].needed;
        for (size_t column = 0; column < all.size(); ++column)
          all[column] = all[column] || needs[i][column];
      }
    }
  }

  Pipeline open(const Node& node) {
    Use& use = uses_[&node];
    const auto open_anew = [&] {
      return std::visit([&](const auto& details) { return open(node, details); }, node.details);
    };
    if (!use.shared && (use.readers == 1 || std::holds_alternative<Scan>(node.details)))
      return open_anew();
    if (!use.shared) {
      Pipeline pipeline = open_anew();
      use.shared = passed_through(pipeline, use.needed, "share", kAllRows);
    }
    return {context_, --use.readers == 0 ? std::move(*use.shared) : *use.shared, "shared rows"};
  }

 private:
  struct Use {
    int readers = 0;
    Needs needed;
    std::optional<Table> shared;
  };

  void list_inputs_first(const Node& node, std::vector<const Node*>& order) {
    Use& use = uses_[&node];
    if (++use.readers > 1) return;
    use.needed.resize(node.width());
    for (const Plan& input : node.inputs) list_inputs_first(*input, order);
    order.push_back(&node);
  }

  Needs needs(const Node& node, size_t input = 0) {
    return needs_of_inputs(node, uses_[&node].needed)[input];
  }

  Table table_of(const Node& node, size_t input, const char* name, int64_t enough = kAllRows) {
    Pipeline pipeline = open(*node.inputs[input]);
    return passed_through(pipeline, needs(node, input), name, enough);
  }

  Table passed_through(Pipeline& pipeline, const Needs& needed, const char* name, int64_t enough) {
    Operator& own = context_.add_operator(name, "");
    Table table = collect(pipeline, needed, own, enough);
    own.report.rows_out = std::min(table.rows(), enough);
    return table;
  }

  Pipeline open(const Node& node, const Scan& scan) { return {context_, scan.table, node.label}; }

  Pipeline open(const Node& node, const Filter& filter) {
    Pipeline pipeline = open(*node.inputs[0]);
    pipeline.add_filter(filter.predicate, node.label);
    return pipeline;
  }

  Pipeline open(const Node& node, const Project& project) {
    Pipeline pipeline = open(*node.inputs[0]);
    pipeline.add_projection(project.outputs, uses_[&node].needed, node.label);
    return pipeline;
  }

  Pipeline open(const Node& node, const Join& /*how*/) {
    JoinSide left{open(*node.inputs[0]), needs(node, 0)};
    return join_pipelines(std::move(left), {open(*node.inputs[1]), needs(node, 1)}, node);
  }

  Pipeline open(const Node& node, const GroupBy& how) {
    Pipeline input = open(*node.inputs[0]);
    if (how.keys.empty()) return {context_, group_rows(input, node), ""};
    std::vector<int> copied;
    for (const ExpressionPtr& key : how.keys) copied.push_back(key->column);
    return {std::move(input), node.types, std::move(copied),
            [&node](Pipeline& rows) { return group_rows(rows, node); }};
  }

  Pipeline open(const Node& node, const Sort& /*how*/) {
    Pipeline input = open(*node.inputs[0]);
    return sort_rows(input, needs(node), node);
  }

  Pipeline open(const Node& node, const Slice& which) {
    const bool is_head = which.offset >= 0 && which.length <= kAllRows - which.offset;
    Table table = table_of(node, 0, "slice", is_head ? which.offset + which.length : kAllRows);
    const int64_t first = which.offset < 0 ? table.rows() + which.offset : which.offset;
    table.slice(std::max<int64_t>(first, 0),
                std::max<int64_t>(which.length + std::min<int64_t>(first, 0), 0));
    return {context_, std::move(table), ""};
  }

  Pipeline open(const Node& node, const Union& /*details*/) {
    Table all{node.types};
    for (size_t i = 0; i < node.inputs.size(); ++i) all.append(table_of(node, i, "union"));
    return {context_, std::move(all), ""};
  }

  Pipeline open(const Node& node, const RowIndex& /*details*/) {
    Table table = table_of(node, 0, "row index");
    const auto numbers = std::make_shared<Array<int64_t>>(context_.budget(), table.rows());
    context_.run_blocks(context_.add_operator("row index", ""), table.rows(),
                        [&](int64_t first, int64_t n, Worker&) {
                          fill_with(numbers->data() + first, n,
                                    [=](int64_t i) { return first + i; });
                        });
    int64_t first = 0;
    for (Chunk& chunk : table.chunks)
      chunk.columns.push_back(
          Column::of({Lane::integer, numbers->data() + std::exchange(first, first + chunk.rows)}));
    table.types = node.types;
    table.owners.push_back(numbers);
    return {context_, std::move(table), ""};
  }

  Context& context_;
  std::unordered_map<const Node*, Use> uses_;
};

void check_variant(std::string_view name, std::string_view of,
                   std::initializer_list<std::string_view> known) {
  if (name.empty() || std::ranges::find(known, name) != known.end()) return;
  std::string choices;
  for (const std::string_view choice : known)
    choices += fmt::format("{}{}", choices.empty() ? "" : ", ", choice);
  throw InputError("{} has no variant {}; choose from {}", of, quote(name), choices);
}

/// Groups and sorts give rows of their own, whatever lies below them.
bool comes_from_join(const Node& node, std::set<const Node*>& seen) {
  if (std::holds_alternative<Join>(node.details)) return true;
  if (std::holds_alternative<GroupBy>(node.details) || std::holds_alternative<Sort>(node.details))
    return false;
  return seen.insert(&node).second && std::ranges::any_of(node.inputs, [&](const Plan& input) {
           return comes_from_join(*input, seen);
         });
}

}  // namespace

std::shared_ptr<Budget> budget_for(const Options& options) {
  return std::make_shared<Budget>(
      options.memory_limit > 0 ? options.memory_limit : available_memory() / 5 * 4,
      options.spill_folder);
}

void check_variants(const Options& options) {
  check_variant(options.join, "join", {"direct", "ranked", "hashed", "partitioned", "merged"});
  check_variant(options.group_by, "group_by", {"direct", "hashed", "partitioned", "sorted"});
  check_variant(options.payloads, "payloads", {"early", "late"});
  check_variant(options.sort, "sort", {"packed", "prefix", "top-k"});
  check_variant(options.expressions, "expressions", {"interpreted", "fused"});
}

Result execute(const Plan& plan, Pool& pool, const Options& options) {
  check_variants(options);
  Context context(pool, options);
  Pipeline pipeline = Executor(plan, context).open(*plan);
  pipeline.as_table();
  Operator& result = context.add_operator("result", "");
  // A Polars frame may be a view of a NumPy array, and its owner expects a join to copy it.
  std::set<const Node*> seen;
  Table table = collect_arrow(pipeline, result, !comes_from_join(*plan, seen));
  result.report.rows_out = table.rows();
  return {std::move(table), context.reports(), context.budget().peak(), context.budget().spilled()};
}

}  // namespace sunward::tables
