#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "sunward/manifest.h"

namespace sunward {

class Pool;

/// One of a module's weights, and how many tasks share the reading of it at the least sizes.
struct WeightUse {
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t tasks = 1;
};

/// Gives memory of the module's processor for weights of so many bytes, or null for the usual.
using WeightPlacer =
    std::function<std::shared_ptr<std::byte>(int64_t bytes, const std::vector<WeightUse>& uses)>;

/// A loaded artifact, which no longer needs its folder, or an entry of a module. Several threads
/// may run it at once.
class Model {
 public:
  /// With `threads` 0: as many as it was built for, or as this machine allows if that is fewer.
  /// Throws InputError if the artifact is damaged or this CPU cannot run it.
  explicit Model(const Path& folder, int threads = 0);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  const Manifest& manifest() const { return manifest_; }
  int threads() const { return threads_; }
  /// Before any call on a CPU: leaves its own threads asleep, and runs on as many of `pool`.
  void borrow_threads(std::shared_ptr<Pool> pool);

  /// Whether a state's output is new memory, or the input's own.
  enum class States : uint8_t { copy, update };

  /// Both throw InputError for arrays of the wrong number, type or shape, for an output that
  /// overlaps another array unless it is that state, and for an index in the data that is out of
  /// range.
  std::vector<Array> run(const std::vector<Array>& inputs, States states = States::copy) const;
  /// An output whose shape the data decides needs room for its capacity, as `outputs_at` gives it.
  /// If the manifest has counts, this gives the shape of each result, which lies dense at its
  /// start.
  std::vector<Dims> run(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const;
  /// Such outputs.
  std::vector<Array> new_outputs(const std::vector<Array>& inputs,
                                 States states = States::copy) const;

  /// The device's name, or nothing on a CPU.
  std::string device() const;
  /// For a model on a device: runs it, and gives the kernels' seconds without the copies.
  double run_timed(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const;
  /// Runs it, and gives the seconds of each of the manifest's steps.
  std::vector<double> time_steps(const std::vector<Array>& inputs,
                                 const std::vector<Array>& outputs) const;
  /// With the caller's workspace. If that is CUDA memory, so are the arrays, and the call is queued
  /// on `stream`.
  std::vector<Dims> run_with(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                             void* workspace, void* stream) const;
  /// Such a call of a module's entry does not wait for its checks of the data. This waits for the
  /// stream, and throws if the last call with that workspace failed one.
  void wait(void* workspace, void* stream) const;
  int64_t workspace_bytes() const;

  /// For a module's entry on a device, whose states then stay there, and start as zeros. They must
  /// be its last inputs and outputs, and are left out here. Any other kind of call loses them.
  void run_resident(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const;
  /// Before the first such call: keeps the state that is this input in the caller's device memory,
  /// whose contents it then starts with. That must outlive the calls.
  void lend_resident(size_t input, void* memory) const;
  /// After such a call: copies one index of each state's first dimension to another.
  void copy_resident(int64_t to, int64_t from) const;

  /// A value for each of the manifest's ranges. Throws InputError for one outside.
  Dims sizes_of(const std::vector<Array>& inputs) const;
  /// The inputs and outputs for such values.
  std::vector<Port> inputs_at(const Dims& sizes) const;
  std::vector<Port> outputs_at(const Dims& sizes) const;

 private:
  friend class Module;
  struct Loaded;

  Model(Manifest manifest, int threads, std::unique_ptr<Loaded> loaded);
  /// The entries of a module, on these threads.
  static std::vector<std::unique_ptr<Model>> load_entries(const Path& folder,
                                                          std::shared_ptr<Pool> pool,
                                                          const WeightPlacer& place);

  /// The sizes of a call, once its arrays are checked.
  Dims checked_sizes(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const;

  Manifest manifest_;
  int threads_;
  std::unique_ptr<Loaded> loaded_;
};

/// Whether a device of this name only imitates one, so that its times mean nothing.
bool is_emulator(std::string_view device);

/// Throws InputError unless a model can run on this many threads.
void check_thread_count(int threads);

}  // namespace sunward
