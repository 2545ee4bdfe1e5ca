// Takes a call through its stages, as `follow` in core/graph/flow.cpp does. driver.h comes first.
#pragma once

namespace {

// One call's sizes: the caller's, and then the counts.
class Sizes {
 public:
  static size_t bytes(const Description& entry) { return (2 * entry.all_sizes + 1) * sizeof(long); }

  Sizes(const Description& entry, const long* given, void* memory)
      : all((long*)memory), entry_(entry), own_(all + entry.all_sizes) {
    for (long i = 0; i < entry.all_sizes; ++i)
      all[i] = own_[i] = i < entry.given_sizes ? given[i] : entry.ranges[i].first;
  }

  // As the step's kernel takes them, until the next call of this.
  const long* of(const Step& step) {
    for (long i = 0; i < step.count_count; ++i) own_[entry_.given_sizes + i] = all[step.counts[i]];
    return own_;
  }

  // Kernels are safe only within the ranges.
  sunward_status set(const Control& control, long value) {
    const Pair& range = entry_.ranges[control.count];
    if (value < range.first || value > range.second) return refuse(control.past_capacity);
    all[control.count] = value;
    return SUNWARD_OK;
  }

  void describe_results(sunward_tensor* results) const {
    for (size_t i = 0; results != nullptr && i < entry_.output_count; ++i)
      describe(entry_.results, entry_.output_count, all, i, results + i);
  }

  long* const all;

 private:
  const Description& entry_;
  long* own_;
};

// A Call has `run(step, sizes)`, `read(slot, to, bytes)` and `copy(to, from, bytes)`, each of which
// gives a status.
template <class Call>
class Follower {
 public:
  Follower(const Description& entry, Sizes& sizes, Call& call)
      : entry_(entry), flow_(entry.flow), sizes_(sizes), call_(call) {}

  sunward_status run() {
    for (long stage = 0; status_ == SUNWARD_OK; stage = after(stage)) {
      const Step* step = entry_.steps + (stage > 0 ? flow_[stage - 1].steps_before : 0);
      for (; status_ == SUNWARD_OK && step != entry_.steps + flow_[stage].steps_before; ++step)
        status_ = call_.run(*step, sizes_.of(*step));
      if (status_ != SUNWARD_OK || flow_[stage].kind == kDone) break;
    }
    return status_;
  }

 private:
  // Carries a control out, and gives the next stage.
  long after(long at) {
    const Control& control = flow_[at];
    switch (control.kind) {
      case kMeasure: set(control, read<int64_t>(control)); break;
      case kCopy: copy(control); break;
      case kBranch: return (read<char>(control) != 0 ? at : control.partner) + 1;
      case kOtherwise: return control.partner + 1;
      case kLoop: return start_turn(at, 0);
      default:
        if (const Control& opener = flow_[control.partner]; opener.kind == kLoop)
          return start_turn(control.partner, sizes_.all[opener.count] + 1);
    }
    return at + 1;
  }

  long start_turn(long at, long turn) {
    const Control& loop = flow_[at];
    if (turn >= loop.amount.at(sizes_.all) || (loop.has_source && read<char>(loop) == 0))
      return loop.partner + 1;
    set(loop, turn);
    return at + 1;
  }

  template <class Value>
  Value read(const Control& control) {
    Value value = 0;
    status_ = call_.read(control.source, &value, sizeof value);
    return value;
  }

  void copy(const Control& control) {
    const long bytes = control.amount.at(sizes_.all);
    if (bytes > 0) status_ = call_.copy(control.variable, control.source, bytes);
  }

  void set(const Control& control, long value) {
    if (status_ == SUNWARD_OK) status_ = sizes_.set(control, value);
  }

  const Description& entry_;
  const Control* flow_;
  Sizes& sizes_;
  Call& call_;
  sunward_status status_ = SUNWARD_OK;
};

}  // namespace
