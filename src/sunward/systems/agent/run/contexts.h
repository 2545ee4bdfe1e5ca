#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "sunward/systems/agent/run/history.h"
#include "sunward/systems/agent/run/host.h"
#include "sunward/systems/agent/run/record.h"

namespace sunward::agent {

/// A point in a run: what the contracts and the page say of the state, and how to get there again.
struct Position {
  Value state;
  Snapshot snapshot;
};
using PositionPtr = std::shared_ptr<Position>;

/// What a page shows counts for more than what the contracts say.
Value overlaid(Value state, const Value& shown_state);

/// One call of a tool, however many times it is sent.
struct Call {
  const Tool* tool = nullptr;  ///< Without one, it only brings a context to `from` and looks.
  Value arguments;
  PositionPtr from;  ///< Null for the site's first page.
  std::optional<double> hedge_seconds;

  Value answer;
  PositionPtr to;  ///< After a failure too, if a page is left.
  std::optional<Halt> halt;
  bool is_over = false;
  int retries = 0;
};
using CallPtr = std::shared_ptr<Call>;

/// Takes calls through the browser's contexts: it finds one that shows the right page or opens it,
/// checks the contract on both sides, and hedges and retries those that only read.
class Contexts {
 public:
  Contexts(Host& host, size_t count, Value start, History& history, Record& record);

  void submit(CallPtr call);
  /// Nobody waits for its answer any more. What is in flight goes on, until its context is needed.
  void abandon(const CallPtr& call);
  /// Waits for something to happen, for so long at most.
  void pump(double seconds);
  void cancel_all();

  /// The context that is at the position, if one still is.
  std::optional<size_t> holder_of(const PositionPtr& position) const;
  size_t open_count() const;

 private:
  struct Context {
    std::weak_ptr<Position> position;  ///< It expires once nothing can go on from there.
    Snapshot snapshot;
    bool has_page = false;
    bool is_current = false;  ///< It has the cookies that the last action left.
    double seen_at = 0;

    CallPtr call;  ///< Null while it is idle.
    Job::Work work = Job::Work::look;
    double started_at = 0;
    double crowd_at_start = 0;
    bool is_hedged = false;
  };

  bool place(const CallPtr& call, bool is_hedge);
  int rank(const Context& context, const Call& call) const;
  bool is_ready_for(const Context& context, const Call& call) const;
  void start(size_t index, Job::Work work);
  void start_tool(size_t index, const Value& state);
  void cancel(size_t index);
  double next_hedge();

  void finish(const Outcome& outcome);
  void log(const Context& context, size_t index, std::string ending);
  void arrive(size_t index);
  void conclude(size_t index, const Outcome& outcome);
  void fail(size_t index, const Outcome& outcome, const std::string& message);
  PositionPtr settle(size_t index, const Value& state);
  void note_action(size_t index, bool is_certain);
  /// The integral of the number of busy contexts over time.
  double crowd_so_far();

  Host& host_;
  Value start_;
  History& history_;
  Record& record_;
  std::vector<Context> all_;
  std::vector<CallPtr> waiting_;
  int busy_ = 0;
  double crowd_ = 0;
  double crowd_counted_at_ = 0;
};

}  // namespace sunward::agent
