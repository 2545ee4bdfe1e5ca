#pragma once

#include <mutex>

#include "sunward/systems/tables/fused/region.h"

namespace sunward {
class SharedLibrary;
struct KernelSource;
}  // namespace sunward

namespace sunward::tables {

/// The machine code for regions of one shape, which all the queries of a process share.
class FusedKernel : public std::enable_shared_from_this<FusedKernel> {
 public:
  enum class State : uint8_t { unknown, not_cached, compiling, ready, failed };

  /// `inputs_with_nulls` has a bit for each input that comes with a validity.
  static std::shared_ptr<FusedKernel> of(const Region& region, uint64_t inputs_with_nulls);
  explicit FusedKernel(uint64_t inputs_with_nulls) : inputs_with_nulls_(inputs_with_nulls) {}

  State state() const { return state_; }
  /// Why it has failed.
  std::string failure() const;

  /// Adds up what the interpreter has cost. Past a little, it looks in the cache on disk. Past what
  /// compiling costs, it starts that in the background.
  void note_interpreted(const Region& region, int64_t nanoseconds);
  /// Makes it ready, or throws.
  void compile_now(const Region& region);

  /// It must be ready. Gives false, and no outputs, if the batch needs the interpreter.
  bool run(const Region& region, std::span<const Vector> inputs, int64_t n, Arena& arena,
           Vector* outputs) const;

 private:
  void look_in_cache(const Region& region);
  void compile_in_background();
  void load();

  const uint64_t inputs_with_nulls_;
  std::atomic<State> state_ = State::unknown;
  std::atomic<int64_t> interpreted_nanoseconds_ = 0;
  mutable std::mutex mutex_;  ///< For all below, until it is ready.
  std::shared_ptr<const KernelSource> source_;
  std::vector<bool> outputs_with_nulls_;
  bool has_checks_ = false;
  std::string failure_;
  std::shared_ptr<SharedLibrary> library_;
  int (*function_)(const void* const* arguments, char* scratch, int64_t task) = nullptr;
};

}  // namespace sunward::tables
