#pragma once

#include <memory>
#include <vector>

#include "sunward/runtime/embedded/thread_pool.h"
#include "sunward/runtime/program.h"
#include "sunward/runtime/shared_library.h"

namespace sunward {

/// Runs programs one step at a time, in this process. They are builds of one graph that differ in
/// their schedules, and share threads and memory so that nothing else differs between them.
class Runner {
 public:
  /// `library` has the kernels of all. Memory starts out as NaN, so that a missing write shows.
  Runner(const std::vector<const Program*>& programs, const Path& library,
         std::vector<Array> inputs, Dims sizes);

  /// Throws InputError if an index in the data is out of range.
  void run_step(size_t program, size_t step);
  /// Runs all steps, and gives the seconds of each.
  std::vector<double> time_steps(size_t program);

  std::byte* address(size_t program, const Slot& slot) const;
  const std::vector<Array>& outputs() const { return outputs_; }

 private:
  struct Launch {
    KernelFunction function;
    std::vector<void*> arguments;
    int64_t tasks;
  };

  std::vector<const Program*> programs_;
  SharedLibrary library_;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  mutable Dims sizes_;
  int64_t arena_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  std::shared_ptr<std::byte> workspace_;
  std::vector<std::vector<Launch>> launches_;
  std::unique_ptr<ThreadPool> pool_;
};

/// The error for a step whose kernel reported an index out of range.
[[noreturn]] void throw_bad_index(const std::string& where);

}  // namespace sunward
