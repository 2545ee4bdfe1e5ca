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
               std::vector<Array> inputs, Dims sizes)
    : programs_(programs),
      library_(library),
      inputs_(std::move(inputs)),
      sizes_(std::move(sizes)),
      pool_(std::make_unique<ThreadPool>(programs[0]->threads)) {
  constexpr int kAllOnes = 0xff;
  const Substitution values = values_of(programs[0]->symbols, sizes_);
  for (const Port& port : ports_at(programs[0]->outputs, values)) {
    std::memset(outputs_.emplace_back(port.type, port.dims).data(), kAllOnes, port.byte_size());
  }
  for (const auto& [input, output, preloaded] : programs[0]->states) {
    if (preloaded) std::ranges::copy(inputs_[input].bytes(), outputs_[output].data());
  }
  for (const Program* program : programs) {
    arena_bytes_ = std::max(arena_bytes_, program->arena_bytes);
    scratch_bytes_ = std::max(scratch_bytes_, program->scratch_bytes());
  }
  const int64_t bytes = arena_bytes_ + (programs[0]->threads * scratch_bytes_);
  workspace_ = allocate(bytes);
  // With ranges most of the arena may never be touched, and need not exist.
  std::memset(workspace_.get(), kAllOnes,
              sizes_.empty() ? bytes : std::min<int64_t>(bytes, 1 << 28));

  for (size_t i = 0; i < programs.size(); ++i) {
    std::vector<Launch>& launches = launches_.emplace_back();
    for (const Step& step : programs[i]->steps) {
      launches.push_back({library_.function<KernelFunction>(step.kernel->source.symbol),
                          {},
                          step.kernel->source.tasks.substitute(values).value()});
      for (const Slot& slot : step.arguments)
        launches.back().arguments.push_back(address(i, slot) + slot.offset);
    }
  }
}

std::byte* Runner::address(size_t program, const Slot& slot) const {
  switch (slot.space) {
    case Slot::Space::input: return inputs_.at(slot.place).data();
    case Slot::Space::output: return outputs_.at(slot.place).data();
    case Slot::Space::weight: return programs_[program]->weights.at(slot.place).data();
    case Slot::Space::sizes: return reinterpret_cast<std::byte*>(sizes_.data());
    case Slot::Space::arena: break;
  }
  return workspace_.get() + slot.place;
}

void Runner::run_step(size_t program, size_t step) {
  const Launch& launch = launches_[program][step];
  const Step& described = programs_[program]->steps[step];
  const Job job{launch.function, launch.arguments.data(), launch.tasks,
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
