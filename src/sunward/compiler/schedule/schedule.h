#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/compiler/rewrite/plan.h"
#include "sunward/core/tile/kernel.h"
#include "sunward/core/tile/library_gemm.h"

namespace sunward {

/// What schedules for groups of threads need to know of a device.
struct DeviceLimits {
  int64_t units = 1;  ///< Multiprocessors, or cores.
  int64_t most_threads = 256;
  int64_t shared_bytes = 1 << 15;  ///< For one task.
  bool is_cpu = false;             ///< A task's threads take turns on one core.
  bool has_doubles = true;
  bool has_async_copies = false;
  bool has_tensor_cores = false;
  bool has_warpgroups = false;  ///< Four warps can multiply together, from shared memory.
  bool allows_tf32 = false;
  bool has_library = false;    ///< Of matrix products.
  int cutlass_capability = 0;  ///< Such as 90, if tuning may build CUTLASS kernels.
};

/// What schedules need to know of a machine.
struct Hardware {
  int64_t lanes = 4;  ///< Of fp32, in one vector register.
  int64_t registers = 16;
  int64_t l2_bytes = 1 << 19;
  int threads = 1;
  std::optional<DeviceLimits> device;
  /// Vectors are RISC-V's: groups of registers whose length is known only at run time. `lanes` is
  /// then the length to expect.
  bool scalable = false;
  /// Times come from a model without caches, which cannot judge how loops are blocked.
  bool ignores_caches = false;
  /// Other programs read the same weights, so their packing must not go by this one's sizes.
  bool shares_weights = false;
  NarrowUnits narrow;
};

/// The few numbers that turn a group into a kernel. Each family's file explains its own.
struct Schedule {
  std::map<std::string, int64_t> knobs;

  int64_t operator[](const std::string& knob) const { return knobs.at(knob); }
  Schedule with(const std::string& knob, int64_t value) const;
  /// Such as "rows=6 vectors=4".
  std::string text() const;
  bool operator==(const Schedule&) const = default;
};

/// Reads what Schedule::text writes.
std::optional<Schedule> parse_schedule(const std::string& text);

/// Constants rearranged for one kernel: `node` defines them from `sources`, which are flat.
struct Packing {
  Graph sources;
  Node node;
};

/// What to pass for one parameter: a tensor in its layout, or packed constants.
struct Argument {
  TensorId tensor = 0;
  std::optional<Packing> packing;
  int64_t offset =
      0;  ///< In elements. A kernel that reads only part of a tensor is given that part.
  /// Set for a sum whose terms tensor cores round to this type, as the model later does the sum.
  std::optional<DType> rounded_as;
};

struct ScheduledKernel {
  tile::Kernel kernel;
  std::vector<Argument> arguments;
  /// Set if its algorithm needs another number of them than the model as written.
  std::optional<Size> multiply_adds;
  std::optional<tile::LibraryGemm>
      library;  ///< Set if that does the work, which `kernel` describes.
};

/// One group, and where it runs.
struct Problem {
  const Plan& plan;
  const Group& group;
  Hardware hardware;
};

/// The schedule that needs no tuning.
Schedule default_schedule(const Problem& problem);
/// Schedules one step from `current`, the most promising first.
std::vector<Schedule> neighbours(const Problem& problem, const Schedule& current);
/// Whether tuning could arrive at it. Only such a schedule is safe to build.
bool is_reachable(const Problem& problem, const Schedule& wanted);

/// The calls in which a product has at most so many rows.
struct FewRows {
  Size rows;
  int64_t most = 0;
};

/// Schedules that beat the default on a GPU while a product with a range of rows has few, as in a
/// decoder's step. The fewest come first. Each is right for any rows, takes the default's
/// arguments, and adds the same terms in the same order.
std::vector<std::pair<FewRows, Schedule>> schedules_for_few_rows(const Problem& problem);

struct ProductSizes {
  int64_t batch, rows, columns, depth;
};

/// For a contraction on a CPU, at the largest sizes.
std::optional<ProductSizes> product_sizes(const Problem& problem);

ScheduledKernel build_kernel(const Problem& problem, const Schedule& schedule);

}  // namespace sunward
