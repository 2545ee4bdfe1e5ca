#pragma once

#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/program.h"
#include "sunward/systems/memory/cuda/driver.h"

namespace sunward::bench {
namespace {

/// Launches programs of one output straight from their cubins, on inputs that stay on the GPU.
/// An artifact for each would cost seconds of compiling and copying.
class GpuRuns {
 public:
  GpuRuns(memory::Driver& driver, const std::vector<Array>& inputs, Dims sizes)
      : driver_(driver), sizes_(std::move(sizes)) {
    for (const Array& input : inputs) inputs_.push_back(upload(input));
  }

  /// Each step's median seconds, and the output.
  std::pair<std::vector<double>, Array> time(const Program& program) {
    const Substitution values = values_of(program.symbols, sizes_);
    const Port port = ports_at(program.outputs, values)[0];
    const Array output(port.type, port.dims);
    const Memory result = reserve(output.byte_size());
    const Memory arena = reserve(program.arena_bytes);
    const Memory state = reserve(kScratchStart + program.scratch_bytes());
    std::vector<double> seconds;
    for (const Step& step : program.steps) {
      std::vector<Address> buffers;
      for (const auto [space, place, offset] : step.arguments) {
        if (space == Slot::Space::input) buffers.push_back({inputs_[place].get(), offset});
        if (space == Slot::Space::output) buffers.push_back({result.get(), offset});
        if (space == Slot::Space::arena) buffers.push_back({arena.get(), place + offset});
        if (space == Slot::Space::weight) buffers.push_back({kept(program.weights[place]), offset});
      }
      buffers.push_back({state.get()});
      seconds.push_back(time(*step.kernel, buffers, values));
    }
    driver_.call([&] { return device().read(output.data(), {result.get()}, output.byte_size()); });
    return {seconds, output};
  }

 private:
  using Memory = std::shared_ptr<void>;

  ::Device& device() const { return driver_.device; }

  /// It is filled with NaN, so that an element which no kernel writes shows.
  Memory reserve(int64_t bytes) const {
    void* memory = nullptr;
    driver_.call(
        [&] { return device().allocate(bytes, &memory) && device().fill({memory}, 0xff, bytes); });
    return {memory, [&own = device()](void* old) {
              const ::Device::Scope scope(own);
              own.release(old);
            }};
  }

  Memory upload(const Array& array) const {
    Memory memory = reserve(array.byte_size());
    driver_.call([&] { return device().write({memory.get()}, array.data(), array.byte_size()); });
    return memory;
  }

  void* kept(const Array& weights) {
    Memory& memory = weights_[weights.data()];
    if (!memory) memory = upload(weights);
    return memory.get();
  }

  double time(const CompiledKernel& code, const std::vector<Address>& buffers,
              const Substitution& values) const {
    const KernelSource& source = code.source;
    const std::string cubin = code.object_bytes();
    std::vector<double> seconds(9);
    ::Kernel kernel{};
    const Launch launch{&kernel,        source.tasks.substitute(values).value(),
                        buffers.data(), std::ssize(buffers),
                        sizes_.data(),  std::ssize(sizes_)};
    driver_.call([&] {
      bool done = device().load({source.symbol.c_str(), cubin.data(), cubin.data() + cubin.size(),
                                 Form{source.threads, source.shared_bytes}},
                                &kernel);
      for (double& own : seconds) done = done && device().time_each(&launch, 1, &own);
      device().unload(kernel);
      return done;
    });
    return median(seconds);
  }

  memory::Driver& driver_;
  Dims sizes_;
  std::vector<Memory> inputs_;
  std::map<const void*, Memory> weights_;
};

}  // namespace
}  // namespace sunward::bench
