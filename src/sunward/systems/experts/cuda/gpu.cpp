#include "sunward/systems/experts/cuda/gpu.h"

#include <fmt/format.h>

#include <bit>
#include <mutex>

#include "sunward/compiler/target/cuda/backend.h"
#include "sunward/compiler/target/simt/spelling.h"
#include "sunward/core/base/integers.h"
#include "sunward/systems/collectives/cuda/peer_calls.h"
#include "sunward/systems/experts/cuda/arguments.h"
#include "sunward/systems/memory/cuda/driver.h"

namespace sunward::experts {
namespace {

constexpr std::string_view kLayerText =
#include "layer_kernel.h.text"
    ;
constexpr std::string_view kPlanText =
#include "plan_kernel.h.text"
    ;
constexpr std::string_view kProductText =
#include "tile_product.h.text"
    ;
constexpr std::string_view kWarpStepText =
#include "warp_step.h.text"
    ;
constexpr std::string_view kWarpgroupStepText =
#include "warpgroup_step.h.text"
    ;
constexpr std::string_view kArgumentsText =
#include "arguments.h.text"
    ;
constexpr std::string_view kCallText =
#include "call.h.text"
    ;
constexpr std::string_view kBalancerText =
#include "balancer.h.text"
    ;

constexpr int64_t kCopyBytes = 16;

/// Compiles kernels for the GPU, and queues work on it for one caller at a time.
class Launches {
 public:
  Launches() {
    int cuda_major = 0;
    driver_.call([&] { return PeerCalls().describe(&capability_, &cuda_major); });
    backend_.emplace(typical_gpu(capability_), cuda_major);
  }
  Launches(const Launches&) = delete;
  Launches& operator=(const Launches&) = delete;
  ~Launches() {
    const ::Device::Scope scope(driver_.device);
    for (const auto& [key, kernel] : kernels_) driver_.device.unload(kernel);
  }

  int capability() const { return capability_; }

  template <class Work>
  void queue(void* stream, const Work& work) {
    const std::scoped_lock lock(mutex_);
    const ::Device::Scope scope(driver_.device, stream);
    if (!work(driver_)) throw Error("{}", failure);
  }

  /// It is compiled for each `shape`, which is the text of "shape.h".
  const ::Kernel& kernel_for(const char* symbol, std::string_view text, const std::string& shape,
                             long shared_bytes) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = kernels_.find(shape); known != kernels_.end()) return known->second;
    const std::string cubin =
        backend_->compile_text(std::string(text), {{"shape.h", shape},
                                                   {"tile_product.h", kProductText},
                                                   {"warp_step.h", kWarpStepText},
                                                   {"warpgroup_step.h", kWarpgroupStepText},
                                                   {"arguments.h", kArgumentsText},
                                                   {"sunward/systems/experts/call.h", kCallText},
                                                   {"balancer.h", kBalancerText}});
    const Code code{symbol, cubin.data(), cubin.data() + cubin.size(),
                    Form{kBlockThreads, shared_bytes}};
    ::Kernel kernel{};
    driver_.call([&] { return driver_.device.load(code, &kernel); });
    return kernels_[shape] = kernel;
  }

 private:
  std::mutex mutex_;
  memory::Driver driver_;
  int capability_ = 0;
  std::optional<cuda::Backend> backend_;
  std::map<std::string, ::Kernel> kernels_;
};

std::string shape_header(const ExpertShape& shape, bool is_backward, bool is_aligned,
                         int capability) {
  return fmt::format(
      "#include \"scalars.h\"\n"
      "typedef {} T;\n"
      "FUNCTION f32 widen(T x) {{ return {}; }}\n"
      "FUNCTION T narrow(f32 x) {{ return (T)({}); }}\n"
      "#define SUNWARD_MULTIPLY {}\n"
      "#define SUNWARD_TYPE \"{}\"\n"
      "#define SUNWARD_WARPGROUPS {:d}\n"
      "constexpr long kWidth = {}, kInner = {};\n"
      "enum Activation {{ silu, gelu, tanh_gelu, relu }};\n"
      "constexpr Activation kActivation = (Activation){};\n"
      "constexpr bool kIsTransposed = {}, kIsBackward = {}, kIsAligned = {};\n",
      simt::memory_type(shape.type), simt::from_memory(shape.type, "x"),
      simt::to_memory(shape.type, "x"), shape.type == DType::f16 ? "mma_f16" : "mma_bf16",
      name_of(shape.type), typical_gpu(capability).has_warpgroups() && is_short_float(shape.type),
      shape.width, shape.inner, static_cast<int>(shape.activation), shape.is_transposed,
      is_backward, is_aligned);
}

std::span<const Job> jobs_of(const Call& call) {
  return {call.jobs, static_cast<size_t>(call.job_count)};
}

class CudaLayer final : public Layer {
 public:
  explicit CudaLayer(const ExpertShape& shape) : shape_(shape) {
    if (gpu_.capability() < 80)
      throw InputError("the layer of experts needs a GPU of sm_80 or later, and this is sm_{}",
                       gpu_.capability());
    gpu_.queue(nullptr, [&](memory::Driver& driver) {
      return driver.memory.count_multiprocessors(&multiprocessors_);
    });
  }

  int64_t sums_length() const override { return 3 * shape_.inner; }
  int64_t scratch_bytes(const Call& call) const override { return lay_out(call).second; }

  void run(const Call& call) override {
    const Arguments all = lay_out(call).first;
    const ::Kernel& kernel = gpu_.kernel_for(
        "kernel_experts", kLayerText,
        shape_header(shape_, call.is_backward != 0, is_aligned(call), gpu_.capability()),
        kSharedBytes);
    const auto words = std::bit_cast<std::array<long, sizeof all / sizeof(long)>>(all);
    gpu_.queue(call.stream, [&](memory::Driver& driver) {
      return driver.device.fill({all.progress}, 0, sizeof(Progress)) &&
             (call.job_count == 0 ||
              driver.memory.queue_upload(all.jobs, call.jobs, jobs_of(call).size_bytes(),
                                         call.stream)) &&
             driver.device.launch({&kernel, int64_t{kBlocksOnAMultiprocessor} * multiprocessors_,
                                   nullptr, 0, words.data(), words.size()});
    });
  }

 private:
  /// The kernel's arguments, and the bytes of scratch memory that they take.
  std::pair<Arguments, int64_t> lay_out(const Call& call) const {
    Arguments all{call, call.experts > 0 ? call.experts : call.job_count};
    int64_t rows = call.experts > 0 ? call.tokens * call.choices : 0;
    for (const Job& job : jobs_of(call)) rows = std::max(rows, job.run.first + job.run.rows);
    int64_t bytes = 0;
    const auto place = [&]<class Part>(Part*& part, int64_t size) {
      part = reinterpret_cast<Part*>(reinterpret_cast<uintptr_t>(call.scratch) + bytes);
      bytes += round_up(size, kCopyBytes);
    };
    place(all.progress, sizeof(Progress));
    place(all.jobs, all.job_count * sizeof(Job));
    place(all.tiles, (all.job_count + (rows / kTileLines)) * sizeof(RowTile));
    place(all.order, rows * sizeof(long));
    place(all.of_sums, call.is_backward != 0 ? rows * sums_length() * size_of(shape_.type) : 0);
    return {all, bytes};
  }

  /// Whether every row can be read and written 16 bytes at a time.
  bool is_aligned(const Call& call) const {
    uintptr_t bits = (shape_.width | shape_.inner) * size_of(shape_.type);
    const auto add = [&](auto... starts) { ((bits |= reinterpret_cast<uintptr_t>(starts)), ...); };
    add(call.x, call.sums, call.gradient, call.gate_up, call.down, call.scratch);
    add(call.results, call.y, call.row_gradients, call.x_gradient, call.gate_up_gradient,
        call.down_gradient);
    for (const Job& job : jobs_of(call))
      add(job.gate_up, job.down, job.gate_up_gradient, job.down_gradient);
    return bits % kCopyBytes == 0;
  }

  ExpertShape shape_;
  Launches gpu_;
  int multiprocessors_ = 0;
};

}  // namespace

std::unique_ptr<Layer> cuda_layer(const ExpertShape& shape) {
  return std::make_unique<CudaLayer>(shape);
}

struct CudaPlanner::State {
  Launches gpu;
};

CudaPlanner::CudaPlanner() : state_(std::make_unique<State>()) {}
CudaPlanner::~CudaPlanner() = default;

void CudaPlanner::plan(int64_t* tokens, int64_t experts, int ranks, ReplicaBudget budget,
                       int64_t* table, void* scratch, void* stream) {
  check_plan_sizes(experts, ranks, budget);
  const ::Kernel& kernel = state_->gpu.kernel_for("kernel_plan", kPlanText, "", 0);
  const std::array buffers{Address{tokens}, Address{table}, Address{scratch}};
  const std::array<long, 4> sizes{experts, ranks, budget.replicas, budget.block};
  state_->gpu.queue(stream, [&](memory::Driver& driver) {
    return driver.device.launch(
        {&kernel, 1, buffers.data(), buffers.size(), sizes.data(), sizes.size()});
  });
}

}  // namespace sunward::experts
