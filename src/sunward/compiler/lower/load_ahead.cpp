#include "sunward/compiler/lower/load_ahead.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace sunward::tile {
namespace {

/// In operations. Scalars have registers enough.
constexpr size_t kLead = 6;

struct Fetch {
  Expr element;
  bool is_vector = false;
  size_t first_use = 0;
  size_t last_use = 0;
  bool started = false;
};

class LoadPlanner {
 public:
  LoadPlanner(const Kernel& kernel, const std::string& lane, int64_t spare_vectors)
      : kernel_(kernel), lane_(lane), spare_vectors_(spare_vectors) {}

  Block plan(Block block) const {
    Block result;
    std::vector<Operation> run;
    for (Statement& statement : block) {
      const auto* operation = std::get_if<Operation>(&statement);
      if (operation != nullptr && in_registers(operation->target)) {
        run.push_back(*operation);
        continue;
      }
      append(result, plan_run(run));
      run.clear();
      if (auto* loop = std::get_if<For>(&statement)) loop->body = plan(std::move(loop->body));
      if (auto* branch = std::get_if<If>(&statement)) {
        branch->then = plan(std::move(branch->then));
        branch->otherwise = plan(std::move(branch->otherwise));
      }
      result.push_back(std::move(statement));
    }
    append(result, plan_run(run));
    return result;
  }

 private:
  bool in_registers(const Expr& element) const {
    return kernel_.buffers[element->source].scope == Scope::registers;
  }

  /// In the order of their first uses.
  std::vector<Fetch> fetches_of(const std::vector<Operation>& run) const {
    std::vector<Fetch> fetches;
    for (size_t i = 0; i < run.size(); ++i) {
      for (const Expr& read : loads_in(run[i].value)) {
        if (in_registers(read) || !read->operands.empty()) continue;
        const auto known = std::ranges::find(fetches, read, &Fetch::element);
        (known != fetches.end() ? *known : fetches.emplace_back(read, uses(read, lane_), i))
            .last_use = i;
      }
    }
    return fetches;
  }

  /// Whether a vector that is loaded before operation `now` has a register until it is used.
  bool has_room(const std::vector<Fetch>& fetches, const Fetch& early, size_t now) const {
    for (size_t i = now; i < early.first_use; ++i) {
      const auto held = std::ranges::count_if(fetches, [&](const Fetch& other) {
        return other.is_vector && (other.started || other.first_use <= i) && other.last_use >= i;
      });
      if (held >= spare_vectors_) return false;
    }
    return true;
  }

  bool reads_other_registers(const Operation& operation) const {
    return std::ranges::any_of(loads_in(operation.value), [&](const Expr& read) {
      return in_registers(read) && read != operation.target;
    });
  }

  /// Where each operation only updates its own register, takes next the one that leaves fewest
  /// loaded vectors waiting. A window then goes by its inputs rather than by its taps.
  std::vector<Operation> with_short_lives(std::vector<Operation> run) const {
    if (std::ranges::any_of(run, [&](auto& own) { return reads_other_registers(own); })) return run;
    std::unordered_map<Expr, int, ExprHash> all_uses;
    for (const Operation& operation : run) {
      for (const Expr& read : vector_loads(operation)) ++all_uses[read];
    }
    auto uses_left = all_uses;
    const auto growth = [&](const Operation& operation) {
      int change = 0;
      for (const Expr& read : vector_loads(operation))
        change += int{uses_left[read] == all_uses[read]} - int{uses_left[read] == 1};
      return change;
    };
    for (auto next = run.begin(); next != run.end(); ++next) {
      auto best = next;
      std::unordered_set<Expr, ExprHash> waiting{next->target};
      for (auto other = next; other != run.end(); ++other) {
        if (waiting.insert(other->target).second && growth(*other) < growth(*best)) best = other;
      }
      std::rotate(next, best, best + 1);
      for (const Expr& read : vector_loads(*next)) --uses_left[read];
    }
    return run;
  }

  std::vector<Expr> vector_loads(const Operation& operation) const {
    std::vector<Expr> reads = loads_in(operation.value);
    std::erase_if(reads,
                  [&](const Expr& read) { return in_registers(read) || !uses(read, lane_); });
    return reads;
  }

  /// No operation of the run writes to memory, so loads can move freely.
  Block plan_run(std::vector<Operation> run) const {
    run = with_short_lives(std::move(run));
    std::vector<Fetch> fetches = fetches_of(run);
    Block block;
    for (size_t now = 0; now < run.size(); ++now) {
      for (Fetch& fetch : fetches) {
        if (fetch.started || fetch.first_use > now + kLead) continue;
        fetch.started = !fetch.is_vector || has_room(fetches, fetch, now);
        if (fetch.started && run.size() > 1) block.emplace_back(Prefetch{fetch.element});
      }
      block.emplace_back(run[now]);
    }
    return block;
  }

  const Kernel& kernel_;
  const std::string& lane_;
  int64_t spare_vectors_;
};

}  // namespace

Block load_ahead(const Kernel& kernel, Block body, const std::string& lane, int64_t spare_vectors) {
  return LoadPlanner(kernel, lane, spare_vectors).plan(std::move(body));
}

}  // namespace sunward::tile
