#include "sunward/judge/runner.h"

#include <algorithm>
#include <cstring>

#include "sunward/base/error.h"
#include "sunward/measure/timing.h"

namespace sunward {

void throw_bad_index(const std::string& where) {
  throw InputError(
      "an index in the data is out of range in {}; give valid inputs with --input NAME=FILE.npy",
      where);
}

Runner::Runner(const std::vector<const Program*>& programs, const Path& library,
               std::vector<Array> inputs)
    : programs_(programs),
      library_(library),
      inputs_(std::move(inputs)),
      pool_(std::make_unique<ThreadPool>(programs[0]->threads)) {
  constexpr int kAllOnes = 0xff;
  for (const Port& port : programs[0]->outputs) {
    std::memset(outputs_.emplace_back(port.type, port.dims).data(), kAllOnes, port.byte_size());
  }
  for (const Program* program : programs) {
    arena_bytes_ = std::max(arena_bytes_, program->arena_bytes);
    scratch_bytes_ = std::max(scratch_bytes_, program->scratch_bytes());
  }
  const int64_t bytes = arena_bytes_ + (programs[0]->threads * scratch_bytes_);
  workspace_ = allocate(bytes);
  std::memset(workspace_.get(), kAllOnes, bytes);

  for (size_t i = 0; i < programs.size(); ++i) {
    std::vector<Launch>& launches = launches_.emplace_back();
    for (const Step& step : programs[i]->steps) {
      launches.push_back({library_.function<KernelFunction>(step.kernel->source.symbol), {}});
      for (const Slot& slot : step.arguments) launches.back().arguments.push_back(address(i, slot));
    }
  }
}

std::byte* Runner::address(size_t program, const Slot& slot) const {
  switch (slot.space) {
    case Slot::Space::input: return inputs_.at(slot.place).data();
    case Slot::Space::output: return outputs_.at(slot.place).data();
    case Slot::Space::weight: return programs_[program]->weights.at(slot.place).data();
    case Slot::Space::arena: break;
  }
  return workspace_.get() + slot.place;
}

void Runner::run_step(size_t program, size_t step) {
  const Launch& launch = launches_[program][step];
  const Step& described = programs_[program]->steps[step];
  const Job job{launch.function, launch.arguments.data(), described.kernel->source.tasks,
                reinterpret_cast<char*>(workspace_.get() + arena_bytes_), scratch_bytes_};
  if (pool_->run(job) != 0) throw_bad_index("the layer " + quote(described.name));
}

std::vector<double> Runner::time_steps(size_t program) {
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

}  // namespace sunward
