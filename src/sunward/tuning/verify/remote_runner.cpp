#include <algorithm>
#include <sstream>

#include "sunward/compiler/compile/driver_source.h"
#include "sunward/compiler/target/simt/emit.h"
#include "sunward/core/base/integers.h"
#include "sunward/error.h"
#include "sunward/tuning/verify/runner.h"

namespace sunward {
namespace {

// As in embedded/server.h.
enum Request : uint8_t { kDescribe, kAllocate, kFill, kWrite, kRead, kLoad, kAddStep, kRun, kTime };

constexpr int64_t kAllOnes = 0xff;

int64_t most_scratch(const std::vector<const Program*>& programs) {
  int64_t most = 0;
  for (const Program* program : programs) most = std::max(most, program->scratch_bytes());
  return most;
}

class RemoteRunner final : public Runner {
 public:
  RemoteRunner(const RunnerInputs& given, const Site& site, const Path& server)
      : Runner(given), remote_(site, server) {
    remote_.reply();
    const Program& first = *given.programs[0];
    for (const Array& input : given.inputs) inputs_.push_back(poisoned(input.byte_size(), 0));
    for (const Port& port : output_ports())
      outputs_.push_back(poisoned(port.byte_size(), port.byte_size()));
    int64_t arena_bytes = 0;
    for (const Program* program : given.programs)
      arena_bytes = std::max(arena_bytes, program->arena_bytes);
    arena_ = poisoned(arena_bytes, bytes_to_poison(arena_bytes, given.sizes));
    const bool on_device = is_device(first.backend->target());
    const int64_t state_bytes =
        simt::kScratchStart + (most_scratch(given.programs) * (on_device ? 1 : first.threads));
    state_ = poisoned(state_bytes, bytes_to_poison(state_bytes, given.sizes));
    RemoteRunner::restart(given.inputs);

    for (const CompiledKernel* kernel : kernels_) load(*kernel, on_device);
  }

  void restart(const std::vector<Array>& inputs) override {
    for (size_t i = 0; i < inputs.size(); ++i) write(inputs_[i], inputs[i]);
    for (const auto& [input, output, preloaded] : given().programs[0]->states) {
      if (preloaded) write(outputs_[output], inputs[input]);
    }
    ask({kFill, state_, 0, 0, 1});
  }

  void run_step(size_t program, size_t step) override {
    ask({kRun, offset_ + static_cast<int64_t>(step)});
    if (ask({kRead, state_, 0, 1})[0] != 0)
      throw_bad_index(*given().programs[program], given().programs[program]->steps[step]);
  }

  Array read(const Slot& slot, DType type, const Dims& dims) override {
    const auto [memory, offset] = start_of(*given().programs[0], slot);
    remote_.send({kRead, memory, offset, element_count(dims) * size_of(type)});
    return remote_.reply_of(type, dims);
  }

  void finish() override { remote_.finish(); }

 private:
  /// The server's steps have fixed sizes, so a stage is sent again if one of its own has changed.
  void enter_stage(size_t program, size_t stage, const Dims& sizes) override {
    const Program& own = *given().programs[program];
    const auto [first, end] = own.steps_of(stage);
    Dims key{static_cast<int64_t>(program), static_cast<int64_t>(stage)};
    for (size_t step = first; step < end; ++step)
      std::ranges::copy(own.sizes_of(own.steps[step], sizes), std::back_inserter(key));
    const auto [entry, is_new] =
        offsets_.try_emplace(key, step_count_ - static_cast<int64_t>(first));
    offset_ = entry->second;
    for (size_t step = first; is_new && step < end; ++step) add_step(own, own.steps[step], sizes);
  }

  std::vector<double> time_stage(size_t program, size_t stage) override {
    const auto [first, end] = given().programs[program]->steps_of(stage);
    remote_.send({kTime, offset_ + static_cast<int64_t>(first), static_cast<int64_t>(end - first)});
    return remote_.reply_of_reals();
  }

  void copy(const Slot& to, const Slot& from, int64_t bytes) override {
    const auto [memory, offset] = start_of(*given().programs[0], to);
    write(memory, read(from, DType::u8, {bytes}), offset);
  }

  std::string ask(const Dims& request) {
    remote_.send(request);
    return remote_.reply();
  }

  int64_t poisoned(int64_t bytes, int64_t filled) {
    ask({kAllocate, bytes});
    ask({kFill, memory_count_, 0, kAllOnes, filled});
    return memory_count_++;
  }

  void write(int64_t memory, const Array& array, int64_t offset = 0) {
    remote_.send({kWrite, memory, offset});
    remote_.send_bytes(array.text());
    remote_.reply();
  }

  /// Programs share most of their weights.
  int64_t upload(const Array& array) {
    const auto [entry, is_new] =
        uploaded_.try_emplace({array.data(), array.byte_size()}, memory_count_);
    if (is_new) write(poisoned(array.byte_size(), 0), array);
    return entry->second;
  }

  void load(const CompiledKernel& kernel, bool on_device) {
    remote_.send({kLoad});
    remote_.send(form_of(kernel.source));
    remote_.send_bytes(kernel.source.symbol);
    remote_.send_bytes(on_device ? kernel.object_bytes() : "");
    remote_.reply();
  }

  std::pair<int64_t, int64_t> start_of(const Program& program, const Slot& slot) {
    switch (slot.space) {
      case Slot::Space::input: return {inputs_.at(slot.place), 0};
      case Slot::Space::output: return {outputs_.at(slot.place), 0};
      case Slot::Space::weight: return {upload(program.weights.at(slot.place)), 0};
      default: return {arena_, slot.place};
    }
  }

  void add_step(const Program& program, const Step& step, const Dims& sizes) {
    Dims addresses;
    for (const Slot& slot : step.arguments) {
      if (slot.space == Slot::Space::sizes) continue;
      const auto [memory, offset] = start_of(program, slot);
      addresses.insert(addresses.end(), {memory, offset + slot.offset});
    }
    addresses.insert(addresses.end(), {state_, 0});
    remote_.send({kAddStep, place_of(kernels_, *step.kernel), program.tasks_of(step, sizes),
                  std::ssize(addresses) / 2});
    remote_.send(addresses);
    remote_.send_list(program.sizes_of(step, sizes));
    remote_.reply();
    ++step_count_;
  }

  Remote remote_;
  std::vector<const CompiledKernel*> kernels_ = distinct_kernels(given().programs);
  int64_t step_count_ = 0;
  std::map<Dims, int64_t> offsets_;  ///< From a step's place in its program to that in the server.
  int64_t offset_ = 0;               ///< That of the stage in hand.
  int64_t memory_count_ = 0;
  std::map<std::pair<const void*, int64_t>, int64_t> uploaded_;
  Dims inputs_;
  Dims outputs_;
  int64_t arena_ = 0;
  int64_t state_ = 0;
};

}  // namespace

std::unique_ptr<Runner> remote_runner(const RunnerInputs& given, const Site& site,
                                      const Path& server) {
  return std::make_unique<RemoteRunner>(given, site, server);
}

Path build_server(const Path& folder, const std::vector<const Program*>& programs,
                  const cpu::Toolchain& toolchain, Target target) {
  if (is_device(target)) {
    return cached_program(
        fmt::format("#include \"{}\"\n#include \"server.h\"\n", device_header(target)), toolchain,
        target);
  }
  const std::vector<const CompiledKernel*> kernels = distinct_kernels(programs);
  const std::string source = fmt::format(
      "#include \"cpu_device.h\"\n#include \"server.h\"\n{}namespace {{\nconst int kThreads = "
      "{};\nconst long kScratchBytes = {};\n}}\n",
      function_table(kernels), programs.empty() ? 1 : programs[0]->threads, most_scratch(programs));
  return build_program(folder, source, objects_of(kernels, target), toolchain, target);
}

std::map<std::string, std::string> describe_site(const Site& site, const Path& server) {
  Remote remote(site, server);
  remote.reply();
  remote.send({kDescribe});
  std::istringstream lines(remote.reply());
  std::map<std::string, std::string> facts;
  for (std::string key, value; std::getline(lines, key, ' ') && std::getline(lines, value);)
    facts[key] = value;
  return facts;
}

}  // namespace sunward
