// GCC warns of the library products' buffers, which no launch of ours has.
#pragma GCC diagnostic ignored "-Warray-bounds"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"

#include "sunward/systems/tables/cuda/device.h"

#include <map>
#include <optional>
#include <unordered_map>

#include "sunward/compiler/target/cuda/backend.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/base/units.h"
#include "sunward/systems/memory/cuda/driver.h"
#include "sunward/systems/tables/cuda/kernels/arguments.h"
#include "sunward/systems/tables/data/memory.h"

namespace sunward::tables::gpu {
namespace {

// clang-format off
const std::map<std::string, std::string_view> kHeaders{
  {"arguments.h",
#include "arguments.h.text"
  },
  {"block.h",
#include "block.h.text"
  },
  {"numbers.h",
#include "numbers.h.text"
  },
  {"strings.h",
#include "strings.h.text"
  },
  {"lookups.h",
#include "lookups.h.text"
  },
};
const std::map<std::string, std::string_view> kKernels{
  {"write",
#include "write_kernel.h.text"
  },
  {"mark",
#include "mark_kernel.h.text"
  },
  {"compact",
#include "compact_kernel.h.text"
  },
  {"measure",
#include "measure_kernel.h.text"
  },
  {"aggregate",
#include "aggregate_kernel.h.text"
  },
  {"scan",
#include "scan_kernel.h.text"
  },
  {"count",
#include "count_kernel.h.text"
  },
  {"scatter",
#include "scatter_kernel.h.text"
  },
};
// clang-format on

constexpr int64_t kPartBytes = 8 << 20;

/// What the driver says of the context's GPU.
struct Facts {
  bool ask() {
    // From cuda.h.
    constexpr int kMultiprocessors = 16, kMemoryClock = 36, kBusBits = 37, kL2Bytes = 38,
                  kMajor = 75, kMinor = 76;
    void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    int gpu = 0;
    const auto about = [&](int question, int* answer) {
      return succeeds(SUNWARD_ENTRY(library, cuDeviceGetAttribute), answer, question, gpu);
    };
    return succeeds(SUNWARD_ENTRY(library, cuCtxGetDevice), &gpu) &&
           succeeds(SUNWARD_ENTRY(library, cuDriverGetVersion), &version) &&
           about(kMajor, &major) && about(kMinor, &minor) &&
           about(kMultiprocessors, &multiprocessors) && about(kMemoryClock, &kilohertz) &&
           about(kBusBits, &bus_bits) && about(kL2Bytes, &l2_bytes);
  }

  int version, major, minor, multiprocessors, kilohertz, bus_bits, l2_bytes;
};

}  // namespace

#pragma GCC diagnostic ignored "-Wsubobject-linkage"  // Only this file has a State.
struct Device::State {
  State() {
    driver.call([&] { return facts.ask(); });
    backend.emplace(typical_gpu((10 * facts.major) + facts.minor), facts.version / 1000);
  }
  ~State() {
    keep_at_most(0);
    const ::Device::Scope scope(driver.device);
    for (const auto& [text, kernel] : kernels) driver.device.unload(kernel);
    driver.memory.release_pinned(pinned);
  }

  template <class Work>
  void call(const Work& work) {
    const std::scoped_lock lock(mutex);
    driver.call([&] { return work(driver.device); });
  }

  void keep_at_most(int64_t bytes) {
    const std::scoped_lock lock(mutex);
    const ::Device::Scope scope(driver.device);
    while (dropped_bytes > bytes) {
      const auto largest = dropped.extract(std::prev(dropped.end()));
      dropped_bytes -= largest.key();
      driver.device.release(largest.mapped());
    }
  }

  /// The driver's own allocations take long, and freeing one waits for the GPU.
  std::optional<std::pair<int64_t, void*>> take_block(int64_t bytes) {
    const std::scoped_lock lock(mutex);
    if (const auto fit = dropped.lower_bound(bytes);
        fit != dropped.end() && fit->first <= bytes + (bytes / 4)) {
      dropped_bytes -= fit->first;
      const auto node = dropped.extract(fit);
      return std::pair(node.key(), node.mapped());
    }
    const ::Device::Scope scope(driver.device);
    void* block = nullptr;
    if (!driver.device.allocate(bytes, &block)) return std::nullopt;
    return std::pair(bytes, block);
  }

  /// Neighbouring parts of a transfer take turns in two buffers.
  std::span<std::byte> part_at(int64_t offset, int64_t bytes) {
    if (pinned == nullptr)
      call([&](::Device&) { return driver.memory.allocate_pinned(2 * kPartBytes, &pinned); });
    return {static_cast<std::byte*>(pinned) + (offset % (2 * kPartBytes)),
            static_cast<size_t>(std::min(kPartBytes, bytes - offset))};
  }

  void finish() {
    call([](::Device& device) { return device.finish(); });
  }

  ::Kernel compile(const Program& program) {
    std::map<std::string, std::string_view> headers = kHeaders;
    headers["terms.h"] = program.terms;
    const std::string cubin =
        backend->compile_text(std::string(kKernels.at(program.kernel)), headers);
    const std::string symbol = "kernel_" + program.kernel;
    const Code code{symbol.c_str(), cubin.data(), cubin.data() + cubin.size(),
                    Form{kThreads, program.shared_bytes}};
    ::Kernel kernel{};
    call([&](::Device& device) { return device.load(code, &kernel); });
    return kernel;
  }

  std::mutex turn;
  std::mutex mutex;  ///< Any thread may drop memory.
  memory::Driver driver;
  Facts facts{};
  std::optional<cuda::Backend> backend;
  std::unordered_map<std::string, ::Kernel> kernels;
  std::multimap<int64_t, void*> dropped;
  int64_t dropped_bytes = 0;
  void* pinned = nullptr;
};

Device::Device() : state_(std::make_shared<State>()) {}
Device::~Device() = default;

std::string Device::name() const { return state_->driver.device.name(); }
int Device::multiprocessors() const { return state_->facts.multiprocessors; }
int64_t Device::l2_bytes() const { return state_->facts.l2_bytes; }

double Device::bytes_per_second() const {
  // Memory moves data on both edges of its clock.
  return 2000.0 * state_->facts.kilohertz * state_->facts.bus_bits / 8;
}

std::unique_lock<std::mutex> Device::take_turn() { return std::unique_lock(state_->turn); }

Memory Device::allocate(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), 16);
  auto block = state_->take_block(bytes);
  if (!block) {
    keep_at_most(0);
    block = state_->take_block(bytes);
  }
  if (!block)
    throw MemoryLimitError("the GPU has no room for {} more ({}); run the query on the CPU",
                           bytes_text(bytes), failure);
  return {static_cast<std::byte*>(block->second),
          [state = state_, size = block->first](std::byte* start) {
            const std::scoped_lock lock(state->mutex);
            state->dropped.emplace(size, start);
            state->dropped_bytes += size;
          }};
}

void Device::keep_at_most(int64_t bytes) { state_->keep_at_most(bytes); }

void Device::clear(void* to, int64_t bytes) {
  state_->call([&](::Device& device) { return device.fill({to}, 0, bytes); });
}

void Device::copy(void* to, const void* from, int64_t bytes) {
  state_->call(
      [&](::Device& device) { return device.copy({to}, {const_cast<void*>(from)}, bytes); });
}

void Device::upload(void* to, const void* from, int64_t bytes) {
  state_->call([&](::Device& device) { return device.write({to}, from, bytes); });
}

void Device::download(void* to, const void* from, int64_t bytes) {
  state_->call([&](::Device& device) { return device.read(to, {const_cast<void*>(from)}, bytes); });
}

void Device::upload_in_parts(std::byte* to, int64_t bytes, const Stage& stage) {
  for (int64_t offset = 0; offset < bytes; offset += kPartBytes) {
    const std::span part = state_->part_at(offset, bytes);
    stage(offset, part);
    state_->call([&](::Device& device) {
      return device.finish() &&
             state_->driver.memory.queue_upload(to + offset, part.data(), part.size(), nullptr);
    });
  }
  state_->finish();
}

void Device::download_in_parts(const std::byte* from, int64_t bytes, const Stage& stage) {
  const auto queue = [&](int64_t offset) {
    if (offset >= bytes) return;
    const std::span part = state_->part_at(offset, bytes);
    state_->call([&](::Device&) {
      return state_->driver.memory.queue_download(part.data(), from + offset, part.size(), nullptr);
    });
  };
  queue(0);
  for (int64_t offset = 0; offset < bytes; offset += kPartBytes) {
    state_->finish();
    queue(offset + kPartBytes);
    stage(offset, state_->part_at(offset, bytes));
  }
}

double Device::launch(const Program& program, int64_t blocks, std::span<const uint64_t> arguments) {
  if (blocks > std::numeric_limits<int32_t>::max())
    throw InputError("an operator would have over 2^39 rows, which is too many for the GPU");
  const std::string key = program.kernel + std::to_string(program.shared_bytes) + program.terms;
  auto known = state_->kernels.find(key);
  double seconds = 0;
  if (known == state_->kernels.end()) {
    const double start = wall_seconds();
    known = state_->kernels.emplace(key, state_->compile(program)).first;
    seconds = wall_seconds() - start;
  }
  state_->call([&](::Device& device) {
    return device.launch({&known->second, blocks, nullptr, 0,
                          reinterpret_cast<const long*>(arguments.data()), std::ssize(arguments)});
  });
  return seconds;
}

}  // namespace sunward::tables::gpu
