#include "sunward/systems/tables/cuda/execute.h"

#include "sunward/systems/tables/cuda/expressions.h"
#include "sunward/systems/tables/cuda/group_by.h"
#include "sunward/systems/tables/cuda/join.h"
#include "sunward/systems/tables/cuda/sort.h"
#include "sunward/systems/tables/cuda/transfer.h"

namespace sunward::tables::gpu {
namespace {

/// Of dropped memory, for later queries.
constexpr int64_t kKeptBytes = int64_t{1} << 30;
/// A larger term is stored, so that each kernel after it does not compile and compute it anew.
constexpr int kLargestLazyTerm = 64;

const char* name_of(const Node& node) {
  if (const auto* how = std::get_if<Join>(&node.details)) {
    constexpr const char* kJoins[] = {"join", "left join", "full join", "semi join", "anti join"};
    return how->left_keys.empty() ? "cross join" : kJoins[static_cast<int>(how->type)];
  }
  constexpr const char* kNames[] = {"scan", "filter", "select", "",         "group by",
                                    "sort", "slice",  "union",  "row index"};
  return kNames[node.details.index()];
}

/// Gives each node's rows as a stream.
class Runner {
 public:
  Runner(Context& context, bool may_use_cpu) : context_(context), may_use_cpu_(may_use_cpu) {}

  void provide(const Node& node, Stream stream) { outputs_[&node].stream = std::move(stream); }

  void count_readers(const Node& node) {
    if (++readers_[&node] > 1) return;
    for (const Plan& input : node.inputs) count_readers(*input);
  }

  /// A node's rows, which are also on the host if they came from there.
  struct Output {
    Stream stream;
    std::optional<Table> table;
  };

  Output output_of(const Node& node) {
    if (!outputs_.contains(&node)) outputs_[&node] = make(node);
    return --readers_[&node] > 0 ? outputs_[&node] : std::move(outputs_.extract(&node).mapped());
  }

  Table table_of(const Node& node, const Output& output) {
    return output.table ? *output.table : download(context_, output.stream, node.types);
  }

  Result on_cpu(const Plan& plan) {
    Result result = tables::execute(plan, context_.pool(), context_.options());
    for (OperatorReport& report : result.operators)
      if (report.name != "scan" && report.name != "statistics")
        context_.add_report(std::move(report));
    return result;
  }

  void note(const Lack& lack) {
    if (std::ranges::find(lacks_, lack.what()) == lacks_.end()) lacks_.emplace_back(lack.what());
  }
  const std::vector<std::string>& lacks() const { return lacks_; }

 private:
  Output make(const Node& node) {
    if (const auto* scan = std::get_if<Scan>(&node.details))
      return {upload(context_, scan->table, node.label.empty() ? "the input" : node.label),
              scan->table};
    std::vector<Output> inputs;
    for (const Plan& input : node.inputs) inputs.push_back(output_of(*input));
    try {
      return {on_gpu(node, inputs)};
    } catch (const Lack& lack) {
      if (!may_use_cpu_) throw;
      note(lack);
    }
    Node alone = node;
    for (size_t i = 0; i < inputs.size(); ++i)
      alone.inputs[i] = scan(table_of(*node.inputs[i], inputs[i]));
    const Table table = on_cpu(std::make_shared<Node>(std::move(alone))).table;
    return {upload(context_, table, fmt::format("the CPU's {}", name_of(node))), table};
  }

  Stream on_gpu(const Node& node, const std::vector<Output>& outputs) {
    Stream result;
    context_.as_operator(name_of(node), node.label, [&] {
      std::vector<Stream> inputs;
      for (const Output& output : outputs) {
        inputs.push_back(output.stream);
        context_.report().rows_in += output.stream.rows.count;
      }
      result = std::visit([&](const auto& how) { return apply(how, inputs); }, node.details);
      for (TermPtr& column : result.columns)
        if (column->size > kLargestLazyTerm) column = store(context_, result.rows, {column})[0];
      context_.report().rows_out = result.rows.count;
      context_.take_status();
    });
    return result;
  }

  using Inputs = std::vector<Stream>;

  Stream apply(const Scan&, const Inputs&) { throw Error("a scan has no inputs"); }

  Stream apply(const Filter& how, const Inputs& inputs) {
    const auto& [rows, columns] = inputs[0];
    const Terms predicates = Translator(context_, columns).predicates(how.predicate);
    Stream kept{select(context_, rows, predicates), columns};
    kept = without_wide_gaps(context_, kept);
    context_.report().variant = kept.rows.extent < rows.extent ? "listed" : "marked";
    return kept;
  }

  Stream apply(const Project& how, const Inputs& inputs) {
    Translator translate(context_, inputs[0].columns);
    Stream result{inputs[0].rows};
    for (const ExpressionPtr& output : how.outputs) result.columns.push_back(translate(output));
    return result;
  }

  Stream apply(const Join& how, const Inputs& inputs) {
    return join_streams(context_, inputs[0], inputs[1], how);
  }
  Stream apply(const GroupBy& how, const Inputs& inputs) {
    return group_stream(context_, inputs[0], how);
  }
  Stream apply(const Sort& how, const Inputs& inputs) {
    return sort_stream(context_, inputs[0], how);
  }
  Stream apply(const Union&, const Inputs& inputs) { return concatenate(context_, inputs); }

  Stream apply(const Slice& which, const Inputs& inputs) {
    const Stream all = without_gaps(context_, inputs[0]);
    const int64_t count = all.rows.count;
    const int64_t start = which.offset < 0 ? count + which.offset : which.offset;
    const int64_t first = std::clamp<int64_t>(start, 0, count);
    const int64_t length =
        std::clamp<int64_t>(which.length + std::min<int64_t>(start, 0), 0, count - first);
    return {Rows::all(length),
            gathered(all.columns, count, term(TypeId::int64, "$r + #0", {}, {first}))};
  }

  Stream apply(const RowIndex&, const Inputs& inputs) {
    Stream all = without_gaps(context_, inputs[0]);
    all.columns.push_back(row_number());
    return all;
  }

  Context& context_;
  bool may_use_cpu_;
  std::unordered_map<const Node*, int> readers_;
  std::unordered_map<const Node*, Output> outputs_;
  std::vector<std::string> lacks_;
};

Result execute_with(Context& context, const Plan& plan, bool may_use_cpu) {
  Runner runner(context, may_use_cpu);
  runner.count_readers(*plan);
  Result result;
  try {
    const Table table = runner.table_of(*plan, runner.output_of(*plan));
    result = tables::execute(scan(table), context.pool(), context.options());
    context.add_report(*std::ranges::find(result.operators, "result", &OperatorReport::name));
  } catch (const Lack& lack) {
    // Terms of earlier operators were still to be computed, so no single one can be blamed.
    if (!may_use_cpu) throw;
    runner.note(lack);
    result = runner.on_cpu(plan);
  }
  result.operators = context.reports();
  result.peak_bytes = std::max(result.peak_bytes, context.peak_bytes());
  result.on_cpu = runner.lacks();
  return result;
}

}  // namespace

Result execute(const Plan& plan, Device& device, Pool& pool, const Options& options,
               bool may_use_cpu) {
  check_variants(options);
  const std::unique_lock turn = device.take_turn();
  const std::shared_ptr<void> trim(nullptr, [&](void*) { device.keep_at_most(kKeptBytes); });
  Context context(device, pool, options);
  return execute_with(context, plan, may_use_cpu);
}

Computed compute(const Plan& plan, const std::map<Plan, Frame>& inputs, Device& device,
                 const Options& options) {
  check_variants(options);
  const auto refuse_strings = [](const Node& node) {
    if (std::ranges::count(node.types, TypeId::text, &Type::id) > 0)
      throw Lack("strings that stay on the GPU");
  };
  refuse_strings(*plan);
  const std::unique_lock turn = device.take_turn();
  Pool alone(1);
  Context context(device, alone, options);
  Runner runner(context, false);
  runner.count_readers(*plan);
  for (const auto& [node, frame] : inputs) {
    refuse_strings(*node);
    if (frame.columns.size() != node->types.size())
      throw InputError("a scan of {} columns cannot read {}", node->width(), frame.columns.size());
    Stream stream{Rows::all(frame.rows)};
    for (int i = 0; i < node->width(); ++i)
      stream.columns.push_back(column_term(node->types[i].id, frame.columns[i]));
    runner.provide(*node, std::move(stream));
  }
  const Stream stream = runner.output_of(*plan).stream;
  Frame frame{stream.rows.count};
  context.as_operator("gather", "the columns, and what is computed of them", [&] {
    for (const TermPtr& column : compact(context, stream.rows, stream.columns))
      frame.columns.push_back(column->stored());
    context.take_status();
  });
  return {std::move(frame), context.reports()};
}

}  // namespace sunward::tables::gpu
