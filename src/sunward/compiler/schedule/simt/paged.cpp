// Paged attention on a device. A task takes one token and `heads` of the heads that share its keys.
// It walks the live keys in blocks of `threads`: each thread scores one key, and then adds the
// block's values to its own columns, with an online softmax.

#include <algorithm>
#include <cmath>

#include "sunward/compiler/rewrite/paged_attention.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/teams.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::simt::paged {
namespace {

using tile::Block;
using tile::Mode;
using tile::Operation;
using tile::Scope;

/// Each head takes a thread four registers, and one for each of its columns.
constexpr int64_t kMostHeads = 8;

class PagedKernel {
 public:
  PagedKernel(const Problem& problem, const Schedule& schedule)
      : problem_(problem),
        builder_(problem),
        form_(find_paged_attention(problem.plan.graph, problem.group).value()),
        threads_(schedule["threads"]),
        thread_(tile::thread_of(threads_)),
        head_{"h", largest_divisor(form_.head.extent.value(), schedule["heads"])},
        heads_{"heads", form_.head.extent / head_.extent},
        turn_{"turn", ceil_quotient(form_.column.extent, threads_)} {}

  ScheduledKernel build() {
    Block body = start();
    append(body, loop("block", form_.span.begin / threads_,
                      ceil_quotient(max(form_.span.end, 0), threads_), [&](const Index& block) {
                        Block steps = weigh((block * threads_) + thread_);
                        steps.emplace_back(barrier());
                        append(steps, mix(block * threads_));
                        steps.emplace_back(barrier());
                        return steps;
                      }));
    append(body, write_results());
    return finish(builder_, {form_.token, form_.part, form_.key_head, heads_}, threads_, body);
  }

 private:
  Index column() const { return (turn_.index() * threads_) + thread_; }

  /// With this task's head and this thread's column.
  Expr placed(const Expr& expr) const {
    return substitute(expr, {{form_.head.name, (heads_.index() * head_.extent) + head_.index()},
                             {form_.column.name, column()}});
  }

  Operation for_heads(const Expr& target, const Expr& value) const {
    return {.axes = {{head_, Mode::unrolled}}, .target = target, .value = value};
  }

  Operation for_columns(const Expr& target, const Expr& value) const {
    return {.axes = {{head_, Mode::unrolled}, {turn_, Mode::unrolled}},
            .domain = Predicate::below(column(), form_.column.extent),
            .target = target,
            .value = value};
  }

  Expr per_head(Block& block, const char* name, const Expr& value) {
    Expr element =
        builder_.at(builder_.allocate(block, name, DType::f32, {head_.extent, 1}, Scope::registers),
                    {head_.index(), 0});
    block.emplace_back(for_heads(element, value));
    return element;
  }

  Block join_heads(Reducer reducer, const Expr& element) const {
    return threads_ == 1 ? Block() : unrolled(head_, {join(reducer, element, threads_)});
  }

  Block start() {
    Block block;
    query_ = builder_.at(builder_.allocate(block, "queries", DType::f32,
                                           {head_.extent, form_.depth.extent}, Scope::shared),
                         {head_.index(), form_.depth.index()});
    weights_ =
        builder_.allocate(block, "weights", DType::f32, {head_.extent, threads_}, Scope::shared);
    sum_ = builder_.at(builder_.allocate(block, "sums", DType::f32, {head_.extent, turn_.extent, 1},
                                         Scope::registers),
                       {head_.index(), turn_.index(), 0});
    top_ = per_head(block, "top", constant(DType::f32, -HUGE_VAL));
    total_ = per_head(block, "total", Expr());
    append(block, {for_columns(sum_, Expr()),
                   Operation{.axes = {{head_, Mode::spread}, {form_.depth, Mode::spread}},
                             .target = query_,
                             .value = placed(builder_.bind(form_.query))},
                   barrier()});
    return block;
  }

  /// Leaves this thread's key's weights in shared memory, and scales what came before.
  Block weigh(const Index& key) {
    const Substitution own{{form_.key.name, key}};
    const Predicate live =
        Predicate::at_least(key, form_.span.begin) & Predicate::below(key, form_.span.end);
    Block block;
    const Expr score = per_head(block, "score", Expr());
    Operation multiply = for_heads(score, query_ * substitute(builder_.bind(form_.keys), own));
    multiply.reduce_axes = serial({form_.depth});
    multiply.reducer = Reducer::sum;
    append(block, only_if(live, {multiply}));
    const Expr logit =
        form_.logit_of(score, live, [&](const Expr& read) { return builder_.bind_load(read); });
    block.emplace_back(for_heads(score, placed(substitute(logit, own))));
    const Expr highest = per_head(block, "highest", apply(Op::max, top_, score));
    append(block, join_heads(Reducer::max, highest));
    const Expr scale = per_head(block, "scale", apply(Op::exp, safe_top(top_) - safe_top(highest)));
    append(block, {for_heads(score, apply(Op::exp, score - safe_top(highest))),
                   for_heads(builder_.at(weights_, {head_.index(), thread_}), score),
                   for_heads(total_, (total_ * scale) + score), for_heads(top_, highest),
                   for_columns(sum_, sum_ * scale)});
    return block;
  }

  /// A value outside the span is not read, since it may be NaN.
  Block mix(const Index& first) {
    return loop("slot", max(form_.span.begin - first, 0), min(form_.span.end - first, threads_),
                [&](const Index& slot) {
                  const Expr value =
                      substitute(builder_.bind(form_.values), {{form_.key.name, first + slot}});
                  Operation add = for_columns(
                      sum_, builder_.at(weights_, {head_.index(), slot}) * placed(value));
                  add.reducer = Reducer::sum;
                  return Block{add};
                });
  }

  Block write_results() {
    const auto is_wanted = [&](const Expr& element) {
      return std::ranges::count(problem_.group.outputs, element->source) > 0;
    };
    const auto target = [&](const Expr& element) { return placed(builder_.bind(element)); };
    const Expr scale = form_.final_scale(top_);
    Block block = join_heads(Reducer::sum, total_);
    Block singles;
    if (is_wanted(form_.top)) singles.emplace_back(for_heads(target(form_.top), top_));
    if (is_wanted(form_.total))
      singles.emplace_back(for_heads(target(form_.total), total_ * scale));
    append(block, only_if(Predicate::below(thread_, 1), singles));
    if (is_wanted(form_.mixed)) block.emplace_back(for_columns(target(form_.mixed), sum_ * scale));
    return block;
  }

  const Problem& problem_;
  KernelBuilder builder_;
  PagedAttention form_;
  int64_t threads_;
  Index thread_;
  Axis head_;   ///< Within the task.
  Axis heads_;  ///< Counts the tasks that share keys.
  Axis turn_;   ///< Counts a thread's columns.
  Expr query_;
  tile::BufferId weights_ = 0;
  Expr sum_;
  Expr top_;
  Expr total_;  ///< Of this thread's keys, until the end.
};

Schedule initial(const Problem& problem) {
  const PagedAttention form = find_paged_attention(problem.plan.graph, problem.group).value();
  // Every thread then has a column.
  const int64_t threads =
      std::clamp<int64_t>(power_below(form.column.extent.value()), tile::kWarp, 128);
  return {{{"threads", std::min(threads, power_below(problem.hardware.device->most_threads))},
           {"heads", kMostHeads}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  return halve_and_double(current, {"threads", "heads"}, [&](const Schedule& next) {
    return allows_threads(*problem.hardware.device, next["threads"]) && next["threads"] >= 16 &&
           next["threads"] <= 256 && next["heads"] <= kMostHeads;
  });
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return PagedKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::simt::paged
