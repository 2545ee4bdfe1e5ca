#include "sunward/systems/tables/fused/fused_kernel.h"

#include <pthread.h>
#include <unistd.h>

#include <thread>
#include <unordered_map>

#include "sunward/compiler/lower/lower.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"
#include "sunward/runtime/shared_library.h"
#include "sunward/systems/tables/fused/formulas.h"

namespace sunward::tables {
namespace {

/// A few times what it costs to print a kernel and look for it on disk.
constexpr int64_t kNanosecondsBeforeLooking = 2'000'000;
/// About what the C++ compiler takes, so that compiling at most doubles an expression's cost.
constexpr int64_t kNanosecondsBeforeCompiling = 100'000'000;
/// Each loaded kernel holds a file descriptor.
constexpr size_t kMostKernels = 256;

/// What a process's queries share. It is never destroyed, since they may run while it exits.
class Workshop {
 public:
  static Workshop& get() {
    static const bool is_set_up = [] {
      // A forked child has neither the thread nor, perhaps, the lock.
      const auto start_anew = [] { current_ = new Workshop; };
      start_anew();
      return pthread_atfork(nullptr, nullptr, start_anew) == 0;
    }();
    static_cast<void>(is_set_up);
    return *current_;
  }

  std::shared_ptr<FusedKernel> kernel(const std::string& shape, uint64_t inputs_with_nulls) {
    const std::lock_guard lock(mutex_);
    const std::string key = fmt::format("{} {}", inputs_with_nulls, shape);
    if (kernels_.size() >= kMostKernels && !kernels_.contains(key)) forget_least_recent();
    Entry& entry = kernels_[key];
    if (!entry.kernel) entry.kernel = std::make_shared<FusedKernel>(inputs_with_nulls);
    entry.last_use = ++uses_;
    return entry.kernel;
  }

  /// One job runs at a time. Gives false, and drops this one, while another does.
  bool start(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    if (is_busy_ || is_closed_) return false;
    if (thread_.joinable()) thread_.join();
    // Registered this late, it runs before the statics that a job reads are destroyed.
    static const int status = std::atexit([] { get().close(); });
    if (status != 0) return false;
    is_busy_ = true;
    thread_ = std::thread([this, job = std::move(job)] {
      // On Linux this holds for the thread and its children, which then yield to the queries.
      [[maybe_unused]] const int niceness = nice(5);
      job();
      is_busy_ = false;
    });
    return true;
  }

 private:
  struct Entry {
    std::shared_ptr<FusedKernel> kernel;
    int64_t last_use = 0;
  };

  void forget_least_recent() {
    kernels_.erase(std::ranges::min_element(
        kernels_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }

  /// Lets the job end, so that no compiler outlives the process and the next one has its kernel.
  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    lock.unlock();
    if (thread_.joinable()) thread_.join();
  }

  static inline Workshop* current_ = nullptr;

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> kernels_;
  int64_t uses_ = 0;
  std::thread thread_;
  std::atomic<bool> is_busy_ = false;
  bool is_closed_ = false;
};

/// Its name depends on no compiler, so finding it starts none. New flags need a new version.
Path library_file(const KernelSource& source) {
  return cache_folder("expressions") / fmt::format("v1-{}-{}-{}.so", source.symbol, host_isa().name,
                                                   fingerprint(cpu::prelude_text()).substr(0, 8));
}

void build_library(const KernelSource& source) {
  cpu::Recipe recipe = cpu::Toolchain(host_isa()).recipe();
  // The tile IR's vectors have as many lanes as a register has f32, which suits neither 64-bit
  // values nor bytes. So the loop goes row by row, and the C++ compiler vectorises it.
  std::vector<std::string>& flags = recipe.kernel_flags;
  flags.emplace_back("-O3");
  // This pass of GCC's spreads a conversion's branches over the loop, which then stays scalar.
  const bool is_gcc = std::ranges::count(flags, "-fno-schedule-insns") > 0;
  if (is_gcc) flags.emplace_back("-fno-tree-pre");
  const cpu::Toolchain toolchain(host_isa(), std::move(recipe));
  const TemporaryFolder folder;
  const Path built = folder.path() / "kernel.so";
  toolchain.link({toolchain.compile(source)}, built, {"-shared"});
  store_in_cache(library_file(source), read_file(built));
}

}  // namespace

std::shared_ptr<FusedKernel> FusedKernel::of(const Region& region, uint64_t inputs_with_nulls) {
  return Workshop::get().kernel(region.shape, inputs_with_nulls);
}

std::string FusedKernel::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void FusedKernel::look_in_cache(const Region& region) {
  RegionLoop loop = loop_of(region, inputs_with_nulls_);
  const int64_t lanes = host_isa().lanes();
  outputs_with_nulls_ = std::move(loop.outputs_with_nulls);
  has_checks_ = loop.has_checks;
  source_ = std::make_shared<KernelSource>(
      cpu::emit(tile::lower_for_cpu(std::move(loop.kernel), lanes), lanes));
  state_ = State::not_cached;
  if (is_intact(library_file(*source_))) load();
}

void FusedKernel::load() {
  if (state_ == State::ready) return;
  library_ = std::make_shared<SharedLibrary>(library_file(*source_));
  function_ = library_->function<decltype(function_)>(source_->symbol);
  state_ = State::ready;
}

void FusedKernel::note_interpreted(const Region& region, int64_t nanoseconds) {
  const int64_t spent = interpreted_nanoseconds_ += nanoseconds;
  const auto is_due = [&] {
    return (state_ == State::unknown && spent >= kNanosecondsBeforeLooking) ||
           (state_ == State::not_cached && spent >= kNanosecondsBeforeCompiling);
  };
  if (!is_due()) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !is_due()) return;
  try {
    if (state_ == State::unknown) return look_in_cache(region);
    if (Workshop::get().start([self = shared_from_this()] { self->compile_in_background(); }))
      state_ = State::compiling;
  } catch (const std::exception& error) {  // The interpreter goes on, and the report says why.
    failure_ = error.what();
    state_ = State::failed;
  }
}

void FusedKernel::compile_in_background() {
  try {
    build_library(*source_);
    const std::lock_guard lock(mutex_);
    load();
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    failure_ = error.what();
    if (state_ != State::ready) state_ = State::failed;
  }
}

void FusedKernel::compile_now(const Region& region) {
  const std::lock_guard lock(mutex_);
  if (!source_) look_in_cache(region);
  if (state_ == State::ready) return;
  build_library(*source_);
  load();
}

bool FusedKernel::run(const Region& region, std::span<const Vector> inputs, int64_t n, Arena& arena,
                      Vector* outputs) const {
  const size_t most = 2 * (inputs.size() + region.outputs.size()) + 4;
  auto* const arguments = arena.make<const void*>(static_cast<int64_t>(most));
  const void** next = arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].lane == Lane::wide) return false;
    *next++ = inputs[i].data;
    if (inputs_with_nulls_ >> i & 1)
      *next++ = inputs[i].valid ? inputs[i].valid : filled_mask(true, n, arena);
  }
  *next++ = region.integers.data();
  *next++ = region.reals.data();
  for (size_t i = 0; i < region.outputs.size(); ++i) {
    const Lane lane = lane_of(region.parts[region.outputs[i]].expression->type);
    outputs[i] = {lane, *next++ = arena.allocate(n * width_of(lane))};
    if (outputs_with_nulls_[i]) *next++ = outputs[i].valid = arena.make<uint8_t>(n);
  }
  const Mask lost = has_checks_ ? arena.make<uint8_t>(n) : nullptr;
  if (lost) *next++ = lost;
  *next = &n;
  function_(arguments, nullptr, 0);
  return !lost || count_ones(lost, n) == 0;
}

}  // namespace sunward::tables
