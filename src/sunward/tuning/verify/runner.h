#pragma once

#include <map>
#include <memory>
#include <vector>

#include "sunward/compiler/compile/program.h"
#include "sunward/tuning/verify/remote.h"

namespace sunward {

/// Enough turns for a loop in a call on made-up inputs, whose check then takes a fixed time.
constexpr int64_t kFewTurns = 16;

struct RunnerInputs {
  std::vector<const Program*> programs;
  std::vector<Array> inputs;
  Dims sizes;
  std::map<size_t, bool> forced;  ///< As in Workload.
};

/// Runs programs one step at a time. They are builds of one graph that differ in their schedules,
/// and share threads and memory so that nothing else differs between them. Memory starts out as
/// NaN, so that a missing write shows.
class Runner {
 public:
  explicit Runner(RunnerInputs given) : given_(std::move(given)) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  /// Starts another call, on inputs of the same shapes. The last one's results stay in memory.
  virtual void restart(const std::vector<Array>& inputs) = 0;
  /// Takes a program through its flow. `visit` must run the steps of each stage that it is told of.
  void follow(size_t program, const std::function<void(size_t stage, const Dims& sizes)>& visit);
  /// Later calls leave each loop after this many turns. That is safe, though their results are not
  /// the model's.
  void limit_turns(int64_t most) { most_turns_ = most; }
  /// A step of the stage in hand. Throws InputError if an index in the data is out of range.
  virtual void run_step(size_t program, size_t step) = 0;
  /// Runs a whole call, and gives the seconds of each step, over all its turns.
  std::vector<double> time_steps(size_t program);
  /// What an output, or a place in the arena, now holds. It may be a view.
  virtual Array read(const Slot& slot, DType type, const Dims& dims) = 0;
  /// Throws VerificationError if a tool that watched the kernels objects to them.
  virtual void finish() {}

 protected:
  const RunnerInputs& given() const { return given_; }
  /// With room for any result of a call.
  std::vector<Port> output_ports() const;

 private:
  virtual void enter_stage(size_t program, size_t stage, const Dims& sizes) = 0;
  virtual std::vector<double> time_stage(size_t program, size_t stage) = 0;
  virtual void copy(const Slot& to, const Slot& from, int64_t bytes) = 0;

  RunnerInputs given_;
  std::optional<int64_t> most_turns_;
};

/// With ranges most of the arena may never be touched, and need not exist.
int64_t bytes_to_poison(int64_t arena_bytes, const Dims& sizes);

/// In this process. `library` has the kernels of all programs.
std::unique_ptr<Runner> local_runner(const RunnerInputs& given, const Path& library);
std::unique_ptr<Runner> remote_runner(const RunnerInputs& given, const Site& site,
                                      const Path& server);

/// The program behind a remote runner. A CPU's has the programs' kernels in it.
Path build_server(const Path& folder, const std::vector<const Program*>& programs,
                  const cpu::Toolchain& toolchain, Target target);

/// What a device or a board says of itself, by key. Throws Error if there is none.
std::map<std::string, std::string> describe_site(const Site& site, const Path& server);

/// The error for a step whose kernel reported an index out of range.
[[noreturn]] void throw_bad_index(const Program& program, const Step& step);

}  // namespace sunward
