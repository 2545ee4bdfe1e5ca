#include <algorithm>
#include <cstring>
#include <set>

#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/driver_source.h"
#include "sunward/core/base/address_space.h"
#include "sunward/error.h"
#include "sunward/runtime/embedded/thread_pool.h"
#include "sunward/runtime/shared_library.h"
#include "sunward/tuning/verify/runner.h"

namespace sunward {

void throw_bad_index(const Program& program, const Step& step) {
  throw InputError("in the layer {}, {}; give valid inputs with --input NAME=FILE.npy",
                   quote(step.name), refusal_text(program, step));
}

int64_t bytes_to_poison(int64_t arena_bytes, const Dims& sizes) {
  return sizes.empty() ? arena_bytes : std::min<int64_t>(arena_bytes, 1 << 28);
}

namespace {

constexpr int kPoison = 0xff;  ///< As the bytes of a float, NaN.

class LocalRunner final : public Runner {
 public:
  LocalRunner(const RunnerInputs& given, const Path& library);

  void restart(const std::vector<Array>& inputs) override;
  void run_step(size_t program, size_t step) override;
  std::vector<double> time_steps(size_t program) override;
  Array read(const Slot& slot, DType type, const Dims& dims) override {
    return {type, dims, {std::shared_ptr<void>(), address(0, slot)}};
  }

 private:
  struct Launch {
    KernelFunction function;
    std::vector<void*> arguments;
    int64_t tasks;
  };

  void poison_workspace(int64_t bytes);
  std::byte* address(size_t program, const Slot& slot);

  std::vector<const Program*> programs_;
  SharedLibrary library_;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  Dims sizes_;
  int64_t arena_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  std::shared_ptr<std::byte> workspace_;
  std::vector<std::vector<Launch>> launches_;
  std::unique_ptr<ThreadPool> pool_;
};

LocalRunner::LocalRunner(const RunnerInputs& given, const Path& library)
    : programs_(given.programs),
      library_(library),
      sizes_(given.sizes),
      pool_(std::make_unique<ThreadPool>(programs_[0]->threads)) {
  const Substitution values = values_of(programs_[0]->symbols, sizes_);
  for (const Port& port : ports_at(programs_[0]->outputs, values)) {
    std::memset(outputs_.emplace_back(port.type, port.dims).data(), kPoison, port.byte_size());
  }
  for (const Program* program : programs_) {
    arena_bytes_ = std::max(arena_bytes_, program->arena_bytes);
    scratch_bytes_ = std::max(scratch_bytes_, program->scratch_bytes());
  }
  const int64_t bytes = arena_bytes_ + (programs_[0]->threads * scratch_bytes_);
  workspace_ = sizes_.empty() ? allocate(bytes) : reserve(bytes);
  poison_workspace(bytes);
  LocalRunner::restart(given.inputs);
}

/// Where it is laid out for far larger sizes, a call uses only the start of each buffer.
void LocalRunner::poison_workspace(int64_t bytes) {
  constexpr int64_t kOfEachBuffer = 1 << 21;
  const int64_t most = bytes_to_poison(bytes, sizes_) == bytes ? bytes : kOfEachBuffer;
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
  const Substitution values = values_of(programs_[0]->symbols, sizes_);
  launches_.clear();
  for (size_t i = 0; i < programs_.size(); ++i) {
    std::vector<Launch>& launches = launches_.emplace_back();
    for (const Step& step : programs_[i]->steps) {
      launches.push_back({library_.function<KernelFunction>(step.kernel->source.symbol),
                          {},
                          step.kernel->source.tasks.substitute(values).value()});
      for (const Slot& slot : step.arguments)
        launches.back().arguments.push_back(address(i, slot) + slot.offset);
    }
  }
}

std::byte* LocalRunner::address(size_t program, const Slot& slot) {
  switch (slot.space) {
    case Slot::Space::input: return inputs_.at(slot.place).data();
    case Slot::Space::output: return outputs_.at(slot.place).data();
    case Slot::Space::weight: return programs_[program]->weights.at(slot.place).data();
    case Slot::Space::sizes: return reinterpret_cast<std::byte*>(sizes_.data());
    case Slot::Space::arena: break;
  }
  return workspace_.get() + slot.place;
}

void LocalRunner::run_step(size_t program, size_t step) {
  const Launch& launch = launches_[program][step];
  const Step& described = programs_[program]->steps[step];
  const Job job{launch.function, launch.arguments.data(), launch.tasks,
                reinterpret_cast<char*>(workspace_.get() + arena_bytes_), scratch_bytes_};
  if (pool_->run(job) != 0) throw_bad_index(*programs_[program], described);
}

std::vector<double> LocalRunner::time_steps(size_t program) {
  std::vector<double> seconds(launches_[program].size());
  double start = now();
  for (size_t step = 0; step < seconds.size(); ++step) {
    run_step(program, step);
    const double end = now();
    seconds[step] = end - start;
    start = end;
  }
  return seconds;
}

}  // namespace

std::unique_ptr<Runner> local_runner(const RunnerInputs& given, const Path& library) {
  return std::make_unique<LocalRunner>(given, library);
}

}  // namespace sunward
