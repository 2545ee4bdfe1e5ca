#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/driver_source.h"
#include "sunward/core/base/address_space.h"
#include "sunward/error.h"
#include "sunward/runtime/embedded/thread_pool.h"
#include "sunward/runtime/shared_library.h"
#include "sunward/tuning/verify/runner.h"

namespace sunward {
namespace {

constexpr int kPoison = 0xff;  ///< As the bytes of a float, NaN.

class LocalRunner final : public Runner {
 public:
  LocalRunner(const RunnerInputs& given, const Path& library);

  void restart(const std::vector<Array>& inputs) override;
  void run_step(size_t program, size_t step) override;
  Array read(const Slot& slot, DType type, const Dims& dims) override {
    return {type, dims, {std::shared_ptr<void>(), address(0, slot)}};
  }

 private:
  struct Launch {
    KernelFunction function;
    std::vector<void*> arguments;
    Dims sizes;
    int64_t tasks = 0;
  };

  void enter_stage(size_t program, size_t stage, const Dims& sizes) override;
  std::vector<double> time_stage(size_t program, size_t stage) override;
  void copy(const Slot& to, const Slot& from, int64_t bytes) override {
    std::memcpy(address(0, to), address(0, from), bytes);
  }

  void poison_workspace(int64_t bytes);
  std::byte* address(size_t program, const Slot& slot);

  const std::vector<const Program*>& programs_ = given().programs;
  SharedLibrary library_;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  int64_t arena_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  std::shared_ptr<std::byte> workspace_;
  std::vector<std::vector<Launch>> launches_;
  std::unique_ptr<ThreadPool> pool_;
};

LocalRunner::LocalRunner(const RunnerInputs& given, const Path& library)
    : Runner(given), library_(library), pool_(std::make_unique<ThreadPool>(programs_[0]->threads)) {
  for (const Port& port : output_ports())
    std::memset(outputs_.emplace_back(port.type, port.dims).data(), kPoison, port.byte_size());
  for (const Program* program : programs_) {
    arena_bytes_ = std::max(arena_bytes_, program->arena_bytes);
    scratch_bytes_ = std::max(scratch_bytes_, program->scratch_bytes());
  }
  const int64_t bytes = arena_bytes_ + (programs_[0]->threads * scratch_bytes_);
  workspace_ = given.sizes.empty() ? allocate(bytes) : reserve(bytes);
  poison_workspace(bytes);
  LocalRunner::restart(given.inputs);
}

/// Where it is laid out for far larger sizes, a call uses only the start of each buffer.
void LocalRunner::poison_workspace(int64_t bytes) {
  constexpr int64_t kOfEachBuffer = 1 << 21;
  const int64_t most = bytes_to_poison(bytes, given().sizes) == bytes ? bytes : kOfEachBuffer;
  std::set<int64_t> starts{0, arena_bytes_};
  for (const Step& step : programs_[0]->steps) {
    for (const Slot& slot : step.arguments) {
      if (slot.space == Slot::Space::arena) starts.insert(slot.place);
    }
  }
  int64_t done = 0;
  for (const int64_t start : starts) {
    const int64_t from = std::max(start, done);
    done = std::min(start + most, bytes);
    std::memset(workspace_.get() + from, kPoison, done - from);
  }
}

void LocalRunner::restart(const std::vector<Array>& inputs) {
  inputs_ = inputs;
  for (const auto& [input, output, preloaded] : programs_[0]->states) {
    if (preloaded) std::ranges::copy(inputs_[input].bytes(), outputs_[output].data());
  }
  launches_.clear();
  for (size_t i = 0; i < programs_.size(); ++i) {
    std::vector<Launch>& launches = launches_.emplace_back();
    for (const Step& step : programs_[i]->steps) {
      launches.push_back({library_.function<KernelFunction>(step.kernel->source.symbol)});
      for (const Slot& slot : step.arguments)
        launches.back().arguments.push_back(address(i, slot) + slot.offset);
    }
  }
}

/// That of the sizes is only a placeholder, since each step has its own.
std::byte* LocalRunner::address(size_t program, const Slot& slot) {
  switch (slot.space) {
    case Slot::Space::input: return inputs_.at(slot.place).data();
    case Slot::Space::output: return outputs_.at(slot.place).data();
    case Slot::Space::weight: return programs_[program]->weights.at(slot.place).data();
    default: return workspace_.get() + slot.place;
  }
}

void LocalRunner::enter_stage(size_t program, size_t stage, const Dims& sizes) {
  const Program& own = *programs_[program];
  for (auto [step, end] = own.steps_of(stage); step < end; ++step) {
    Launch& launch = launches_[program][step];
    Dims now = own.sizes_of(own.steps[step], sizes);
    if (launch.tasks > 0 && now == launch.sizes) continue;
    launch.sizes = std::move(now);
    launch.tasks = own.tasks_of(own.steps[step], sizes);
    if (!launch.sizes.empty()) launch.arguments.back() = launch.sizes.data();
  }
}

void LocalRunner::run_step(size_t program, size_t step) {
  const Launch& launch = launches_[program][step];
  const Step& described = programs_[program]->steps[step];
  const Job job{launch.function, launch.arguments.data(), launch.tasks,
                reinterpret_cast<char*>(workspace_.get() + arena_bytes_), scratch_bytes_};
  if (pool_->run(job) != 0) throw_bad_index(*programs_[program], described);
}

std::vector<double> LocalRunner::time_stage(size_t program, size_t stage) {
  const auto [first, end] = programs_[program]->steps_of(stage);
  std::vector<double> seconds(end - first);
  double start = now();
  for (size_t step = first; step < end; ++step) {
    run_step(program, step);
    const double stop = now();
    seconds[step - first] = stop - std::exchange(start, stop);
  }
  return seconds;
}

}  // namespace

std::unique_ptr<Runner> local_runner(const RunnerInputs& given, const Path& library) {
  return std::make_unique<LocalRunner>(given, library);
}

}  // namespace sunward
