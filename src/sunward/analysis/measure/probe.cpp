#include "sunward/analysis/measure/probe.h"

#include <sys/auxv.h>

#include <algorithm>
#include <atomic>

#include "sunward/analysis/measure/probe_kernels.h"
#include "sunward/analysis/measure/timing.h"
#include "sunward/array.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"

namespace sunward {
namespace {

// A slice takes tens of microseconds: long for the clock, and short between interruptions.
constexpr int64_t kSliceSteps = 4096;
constexpr int64_t kSliceBytes = int64_t{2} << 20;
constexpr int64_t kPage = 4096;

/// Does one slice of work on the numbered thread, and gives its amount.
using Slice = std::function<double(int64_t thread)>;

struct Samples {
  std::vector<double> rates;  ///< Of every slice of every thread.
  double overall_rate = 0;    ///< Of all threads together, interruptions included.
};

Samples sample(int threads, double seconds, const Slice& slice) {
  constexpr size_t kFewestSlices = 4;
  std::vector<std::vector<double>> rates(threads);
  std::atomic<double> total = 0;
  const double start = now();
  parallel_for(threads, threads, [&](int64_t thread) {
    std::vector<double> own;
    double own_total = 0;
    for (double before = now(); before < start + seconds || own.size() < kFewestSlices;) {
      const double amount = slice(thread);
      const double after = now();
      own.push_back(after > before ? amount / (after - before) : 0);
      own_total += amount;
      before = after;
    }
    rates[thread] = std::move(own);
    total += own_total;
  });
  Samples all{.overall_rate = total / (now() - start)};
  for (const auto& own : rates) all.rates.insert(all.rates.end(), own.begin(), own.end());
  return all;
}

Samples sample_arithmetic(Arithmetic kind, int cores, double seconds) {
  return sample(cores, seconds, [=](int64_t) { return run_arithmetic(kind, kSliceSteps); });
}

/// Matrix instructions multiply narrow types faster than their width suggests. These are their
/// lanes in a cycle over those of fp32; the rest are granted their width by the bound.
std::vector<std::pair<DType, double>> matrix_gains() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("amx-bf16"))
    return {{DType::bf16, 16}, {DType::f16, 16}, {DType::i8, 32}};
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) return {{DType::bf16, 4}, {DType::i8, 8}};
#endif
  return {};
}

Engine measure_cores(int cores) {
  const auto best = [&](Arithmetic kind, double seconds) {
    return std::ranges::max(sample_arithmetic(kind, cores, seconds).rates);
  };
  // One clock drives both widths, so each is a second look at the other. Without FMA a
  // multiply-add is two operations.
  const double wide = best(Arithmetic::multiply_add_f64, 0.02);
  const double multiply_adds = std::max(best(Arithmetic::multiply_add_f32, 0.04), 2 * wide);
  const double operations = std::max({multiply_adds * (host_isa().has_fma ? 1 : 2),
                                      best(Arithmetic::multiply_add_beside_add, 0.01),
                                      best(Arithmetic::integer_add, 0.01)});
  const Slice additions = [](int64_t) { return run_instructions(kSliceSteps); };
  Engine engine{
      "core",
      cores,
      {{DType::f32, 2 * multiply_adds, operations}, {DType::f64, multiply_adds, operations / 2}},
      std::ranges::max(sample(cores, 0.005, additions).rates)};
  for (const auto& [type, gain] : matrix_gains())
    engine.rates.push_back({type, gain * 2 * multiply_adds});
  return engine;
}

/// One thread's memory, which it goes through again and again, a slice at a time.
class WorkingSet {
 public:
  WorkingSet() = default;
  explicit WorkingSet(int64_t bytes)
      : piece_(std::min(round_up(bytes, kSweepUnit), kSliceBytes)),
        bytes_(round_up(bytes, piece_)),
        data_(allocate(bytes_)) {
    // Until it is written, every page is the same page of zeros.
    for (int64_t at = 0; at < bytes_; at += kPage) data_.get()[at] = std::byte{1};
  }

  double sweep_slice(Writes writes) {
    next_ = (next_ + piece_) % bytes_;
    return run_sweep(writes, {data_.get() + next_, static_cast<size_t>(piece_)},
                     kSliceBytes / piece_);
  }

 private:
  int64_t piece_ = 0;
  int64_t bytes_ = 0;
  int64_t next_ = 0;
  std::shared_ptr<std::byte> data_;
};

struct BandwidthTest {
  int threads = 1;
  int64_t bytes_per_thread = 0;
  double seconds = 0;  ///< For each mix of reads and writes.
  /// Which slice speaks for every thread. On a shared link the very best ones ran while other
  /// threads were not yet started, and all could never have that rate at once.
  double slice_quantile = 1;
};

Memory with_bandwidth(Memory memory, const BandwidthTest& test) {
  std::vector<WorkingSet> sets(test.threads);
  parallel_for(test.threads, test.threads,
               [&](int64_t thread) { sets[thread] = WorkingSet(test.bytes_per_thread); });
  const auto rate = [&](Writes writes) {
    const Slice slice = [&](int64_t thread) { return sets[thread].sweep_slice(writes); };
    return test.threads *
           quantile(sample(test.threads, test.seconds, slice).rates, test.slice_quantile);
  };
  memory.read_bytes_per_second = rate(Writes::none);
  memory.bytes_per_second =
      std::max({memory.read_bytes_per_second, rate(Writes::half), rate(Writes::all)});
  return memory;
}

/// Each working set is past the level before and, with room to spare, inside its own.
std::vector<Memory> measure_memories(const Topology& host, int threads) {
  constexpr double kShared = 0.95;
  constexpr int64_t kMostPerThread = int64_t{192} << 20;
  const int cores = host.usable_cores(threads);
  const int cpus = host.usable_cpus(threads);
  const auto cache = [&](const char* name, int64_t bytes, int count, bool assumed) {
    return Memory{name, bytes, std::min(count, cores), 0, 0, assumed};
  };
  const Memory l1 = cache("L1", host.l1_bytes, host.l1_count, host.l1_assumed);
  const Memory l2 = cache("L2", host.l2_bytes, host.l2_count, host.l2_assumed);
  const Memory l3 = cache("L3", host.l3_bytes, host.l3_count, host.l3_assumed);
  const int64_t cached = (l2.bytes * l2.count) + (l3.bytes * l3.count);
  const int64_t past_l2 = 2 * l2.bytes * l2.count / cpus;
  const int64_t past_l3 = std::min(4 * cached / cpus, kMostPerThread);
  return {
      with_bandwidth(l1, {cores, l1.bytes / 2, 0.005}),
      with_bandwidth(l2, {cores, std::min(4 * l1.bytes, l2.bytes / 2), 0.005}),
      with_bandwidth(l3, {cpus, past_l2, 0.008, kShared}),
      with_bandwidth({"DRAM", host.memory_bytes}, {cpus, past_l3, 0.018, kShared}),
  };
}

}  // namespace

Machine measure_ceilings(int threads) {
  const Topology& host = host_topology();
  return {host.cpu_name,
          std::string(host_isa().name),
          std::max(threads, 1),
          {measure_cores(host.usable_cores(threads))},
          measure_memories(host, threads)};
}

double live_flops(int threads) {
  const int cores = host_topology().usable_cores(threads);
  return 2 * sample_arithmetic(Arithmetic::multiply_add_f32, cores, 0.02).overall_rate;
}

}  // namespace sunward
