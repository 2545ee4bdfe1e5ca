// The layer of experts on a GPU, against plain loops in fp64, and the planner against the host's.

#include "compiler/devices/devices.h"
#include "sunward/systems/collectives/cuda/datapath.h"
#include "sunward/systems/experts/cuda/gpu.h"
#include "sunward/systems/experts/dispatch.h"

namespace sunward::experts {
namespace {

using Numbers = std::vector<double>;

/// Memory on the GPU, which lasts as long as this does.
class Buffers {
 public:
  /// It starts as NaN.
  void* room(int64_t count, DType type) { return put(Numbers(count, NAN), type); }

  void* put(const Numbers& numbers, DType type) {
    std::vector<std::byte> bytes(numbers.size() * size_of(type));
    for (int64_t at = 0; at < std::ssize(numbers); ++at)
      write_scalar(type, bytes.data(), at, Scalar{.real = numbers[at]});
    return put(bytes);
  }

  template <class T>
  T* put(const std::vector<T>& values) {
    const int64_t bytes = values.size() * sizeof(T);
    std::byte* const memory = kept_.emplace_back(path_->allocate(bytes)).get();
    copy(memory, values.data(), bytes);
    return reinterpret_cast<T*>(memory);
  }

  Numbers get(const void* memory, int64_t count, DType type) {
    std::vector<std::byte> bytes(count * size_of(type));
    copy(bytes.data(), memory, std::ssize(bytes));
    Numbers numbers(count);
    for (int64_t at = 0; at < count; ++at) numbers[at] = read_scalar(type, bytes.data(), at).real;
    return numbers;
  }

  void copy(void* to, const void* from, int64_t bytes) {
    if (bytes == 0) return;
    path_->device()->await_others();
    path_->copy(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes,
                collectives::Reuse::soon);
    path_->finish();
  }

 private:
  std::unique_ptr<collectives::Datapath> path_ = collectives::cuda_datapath();
  std::vector<collectives::Memory> kept_;
};

double activate(Activation kind, double x) {
  if (kind == Activation::silu) return x / (1 + std::exp(-x));
  if (kind == Activation::gelu) return x / 2 * (1 + std::erf(x / std::sqrt(2)));
  if (kind == Activation::relu) return std::max(x, 0.0);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + (0.044715 * x * x * x))));
}

/// Expert 0 is every token's first choice, expert 1 nobody's, and expert 2 only the first token's.
struct Example {
  static constexpr int64_t kExperts = 5, kChoices = 2;

  Example(const ExpertShape& shape, int64_t tokens) : shape(shape), tokens(tokens) {
    std::mt19937 random(tokens);
    // Every type holds these exactly, and their first sums too, so ReLU's corner is no trouble.
    const auto draw = [&](int64_t count, double unit) {
      Numbers numbers(count);
      for (double& number : numbers) number = unit * (static_cast<int>(random() % 31) - 15);
      return numbers;
    };
    x = draw(tokens * shape.width, 0.125), gradient = draw(tokens * shape.width, 0.125);
    shares = draw(tokens * kChoices, 0.0625);
    gate_up = draw(kExperts * 2 * shape.inner * shape.width, 1.0 / 64);
    down = draw(kExperts * shape.inner * shape.width, 1.0 / 64);
    for (int64_t token = 0; token < tokens; ++token)
      chosen.insert(chosen.end(), {0, token == 0 ? 2 : 3 + static_cast<int64_t>(random() % 2)});
  }

  /// y, and the gradients of x, the shares and both stacks.
  std::array<Numbers, 5> exact() const {
    std::array all{Numbers(x.size()), Numbers(x.size()), Numbers(shares.size()),
                   Numbers(gate_up.size()), Numbers(down.size())};
    for (int64_t row = 0; row < std::ssize(chosen); ++row) {
      for (int64_t channel = 0; channel < shape.inner; ++channel) add_channel(row, channel, all);
    }
    return all;
  }

  void add_channel(int64_t row, int64_t channel, std::array<Numbers, 5>& all) const {
    auto& [y, of_x, of_shares, of_gate_up, of_down] = all;
    const auto [width, inner, type, activation, is_transposed] = shape;
    const auto place = [&](int64_t output, int64_t outputs, int64_t input, int64_t inputs) {
      return (chosen[row] * outputs * inputs) +
             (shape.is_transposed ? (input * outputs) + output : (output * inputs) + input);
    };
    const int64_t token = row / kChoices * width;
    double gate = 0, up = 0, of_hidden = 0;
    for (int64_t n = 0; n < width; ++n) {
      gate += gate_up[place(channel, 2 * inner, n, width)] * x[token + n];
      up += gate_up[place(inner + channel, 2 * inner, n, width)] * x[token + n];
      of_hidden += down[place(n, width, channel, inner)] * gradient[token + n];
    }
    const double hidden = activate(activation, gate) * up;
    const double slope = (activate(activation, gate) - activate(activation, gate - 1e-8)) / 1e-8;
    of_shares[row] += of_hidden * hidden;
    for (int64_t n = 0; n < width; ++n) {
      y[token + n] += shares[row] * down[place(n, width, channel, inner)] * hidden;
      of_down[place(n, width, channel, inner)] += shares[row] * gradient[token + n] * hidden;
      for (const auto& [output, factor] :
           {std::pair(channel, slope * up), {inner + channel, activate(activation, gate)}}) {
        const double of_sum = shares[row] * of_hidden * factor;
        of_x[token + n] += of_sum * gate_up[place(output, 2 * inner, n, width)];
        of_gate_up[place(output, 2 * inner, n, width)] += of_sum * x[token + n];
      }
    }
  }

  ExpertShape shape;
  int64_t tokens;
  Numbers x, gradient, shares, gate_up, down;
  std::vector<int64_t> chosen;
};

Call call_for(const Example& example, const Layer& layer, Buffers& gpu) {
  const DType type = example.shape.type;
  const int64_t rows = std::ssize(example.chosen);
  return {.tokens = example.tokens,
          .choices = Example::kChoices,
          .chosen = gpu.put(example.chosen),
          .experts = Example::kExperts,
          .gate_up = gpu.put(example.gate_up, type),
          .down = gpu.put(example.down, type),
          .gate_up_gradient = gpu.room(std::ssize(example.gate_up), type),
          .down_gradient = gpu.room(std::ssize(example.down), type),
          .x = gpu.put(example.x, type),
          .shares = static_cast<float*>(gpu.put(example.shares, DType::f32)),
          .sums = gpu.room(rows * layer.sums_length(), type),
          .results = gpu.room(rows * example.shape.width, type),
          .y = gpu.room(std::ssize(example.x), type),
          .gradient = gpu.put(example.gradient, type),
          .row_gradients = gpu.room(rows * example.shape.width, type),
          .x_gradient = gpu.room(std::ssize(example.x), type),
          .share_gradients = static_cast<float*>(gpu.room(rows, DType::f32))};
}

void run(Layer& layer, Call call, Buffers& gpu) {
  call.scratch = gpu.room(layer.scratch_bytes(call) / 4, DType::f32);
  layer.run(call);
}

/// Within a few roundings of the largest element. An exact zero must stay one.
void expect_near(const Numbers& ours, const Numbers& exact, DType type) {
  const double unit = type == DType::f32 ? 1e-6 : type == DType::f16 ? 1.0 / 2048 : 1.0 / 256;
  double largest = 0;
  for (const double value : exact) largest = std::max(largest, std::abs(value));
  for (size_t at = 0; at < exact.size(); ++at)
    ASSERT_NEAR(ours[at], exact[at], largest == 0 ? 0 : 3 * unit * largest) << "at " << at;
}

/// Expert 0's rows again, backwards and as a job of their own, one matrix at a time.
void expect_same_bits_from_halves(const Example& example, Layer& layer, const Call& whole,
                                  Buffers& gpu) {
  const auto [width, inner, type, activation, is_transposed] = example.shape;
  std::vector<int64_t> places(example.tokens);
  std::iota(places.rbegin(), places.rend(), 0);
  Call call{.job_count = 1, .places = gpu.put(places), .x = whole.x};
  call.sums = gpu.room(example.tokens * layer.sums_length(), type);
  call.results = gpu.room(example.tokens * width, type);
  const Run all{0, 0, example.tokens};
  for (const Job& half : {Job{all, whole.gate_up, nullptr}, Job{all, nullptr, whole.down}}) {
    call.jobs = &half;
    run(layer, call, gpu);
  }
  const Numbers ours = gpu.get(call.results, example.tokens * width, type);
  const Numbers before = gpu.get(whole.results, std::ssize(example.chosen) * width, type);
  for (int64_t at = 0; at < std::ssize(ours); ++at)
    ASSERT_EQ(ours[at], before[(at / width * Example::kChoices * width) + (at % width)]);
}

void expect_only_one_token_spoilt(Example example, Layer& layer, Buffers& gpu) {
  example.chosen.back() = Example::kExperts;
  const Call call = call_for(example, layer, gpu);
  run(layer, call, gpu);
  const Numbers y = gpu.get(call.y, std::ssize(example.x), example.shape.type);
  for (int64_t at = 0; at < std::ssize(y); ++at)
    ASSERT_EQ(std::isnan(y[at]), at / example.shape.width == example.tokens - 1);
}

void check_layer(const ExpertShape& shape, int64_t tokens) {
  SCOPED_TRACE(testing::Message() << name_of(shape.type) << " " << shape.width << " " << tokens);
  Buffers gpu;
  const Example example(shape, tokens);
  const std::unique_ptr<Layer> layer = cuda_layer(shape);
  Call call = call_for(example, *layer, gpu);
  run(*layer, call, gpu);
  call.is_backward = 1;
  run(*layer, call, gpu);
  const std::array exact = example.exact();
  const std::array<const void*, 5> ours{call.y, call.x_gradient, call.share_gradients,
                                        call.gate_up_gradient, call.down_gradient};
  for (size_t i = 0; i < exact.size(); ++i) {
    SCOPED_TRACE(i);
    const DType stored = ours[i] == call.share_gradients ? DType::f32 : shape.type;
    expect_near(gpu.get(ours[i], std::ssize(exact[i]), stored), exact[i], shape.type);
  }
  if (tokens == 0) return;
  expect_same_bits_from_halves(example, *layer, call, gpu);
  expect_only_one_token_spoilt(Example(shape, 3), *layer, gpu);
}

void check_planner(int plans) {
  Buffers gpu;
  CudaPlanner planner;
  std::mt19937 random(0);
  for (int trial = 0; trial < plans; ++trial) {
    Histogram tokens(1 + (random() % 100));
    for (int64_t& count : tokens) count = 20000 / (1 + (random() % 200));
    const int ranks = 1 + static_cast<int>(random() % 9);
    const ReplicaBudget budget{static_cast<int>(random() % 4), 1L << random() % 8};
    const Placement placement = plan_replicas(tokens, ranks, budget);
    if (trial == 0) tokens.back() = -1;
    const int64_t count = std::ssize(tokens);
    int64_t* const table = gpu.put(Histogram(ranks * count));
    planner.plan(gpu.put(tokens), count, ranks, budget, table,
                 gpu.room(Balancer::scratch_bytes(count, ranks, budget) / 4, DType::f32), nullptr);
    for (int rank = 0; rank < ranks; ++rank) {
      Histogram own(count);
      gpu.copy(own.data(), table + (rank * count), count * sizeof(int64_t));
      ASSERT_EQ(own, trial == 0 ? Histogram(count, -1) : placement.tokens_on(rank));
    }
  }
}

TEST(CudaHostExperts, MatchPlainLoops) {
  use_temporary_home();
  use_cuda_host();
  check_layer({136, 72, DType::bf16, Activation::silu, false}, 67);
  check_layer({136, 72, DType::bf16, Activation::silu, false}, 0);
  check_layer({37, 133, DType::f16, Activation::tanh_gelu, true}, 9);
  check_layer({40, 20, DType::f32, Activation::gelu, true}, 70);
  if (whole_sweeps()) check_layer({41, 27, DType::f32, Activation::relu, false}, 130);
  check_planner(40);
  setenv("CUDA_HOST_MAJOR", "8", 1);  // Before Hopper, each warp multiplies alone.
  check_layer({40, 72, DType::bf16, Activation::silu, false}, 67);
  unsetenv("CUDA_HOST_MAJOR");
}

TEST(RealGpuExperts, MatchesPlainLoops) {
  if (const auto why = why_no_gpu()) GTEST_SKIP() << *why;
  check_layer({512, 256, DType::bf16, Activation::silu, false}, 300);
  check_layer({512, 256, DType::bf16, Activation::silu, false}, 1);
  check_layer({264, 136, DType::f16, Activation::tanh_gelu, true}, 200);
  check_layer({137, 133, DType::f32, Activation::gelu, false}, 200);
  check_planner(200);
}

TEST(NvrtcExperts, CompileForAnH100) {
  if (const auto why = why_no_nvrtc()) GTEST_SKIP() << *why;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto compile = [] {
    // The imitation of the driver cannot load what the real compiler gives.
    dlopen(CUDA_HOST_BINARY "/libcuda.so.1", RTLD_NOW);
    for (const std::optional<std::string>& why :
         {failure_of([] { cuda_layer({1024, 512, DType::bf16})->run({}); }),
          failure_of([] { cuda_layer({1024, 512, DType::f32})->run({.is_backward = 1}); }),
          failure_of([] { CudaPlanner().plan(nullptr, 8, 2, {}, nullptr, nullptr, nullptr); })})
      std::fputs(why.value_or("").c_str(), stderr);
    std::exit(0);
  };
  EXPECT_EXIT(compile(), testing::ExitedWithCode(0), "(cuModuleLoadData.*){3}");
}

}  // namespace
}  // namespace sunward::experts
