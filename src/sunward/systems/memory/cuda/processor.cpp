#include "sunward/systems/memory/cuda/processor.h"

#include "sunward/compiler/target/cuda/backend.h"
#include "sunward/systems/memory/cuda/driver.h"

namespace sunward::memory {
namespace {

constexpr std::string_view kResolveText =
#include "resolve.h.text"
    ;
constexpr std::string_view kResolveKernelText =
#include "resolve_kernel.h.text"
    ;

class CudaTiers final : public Tiers {
 public:
  CudaTiers(Driver& driver, const cuda::Backend& backend, const SlowTier& slow) : driver_(driver) {
    constexpr int64_t kThreads = 128;  // As in resolve_kernel.h.
    constexpr int64_t kMostChosen = 2048;
    if (slow.chosen_pages > kMostChosen)
      throw InputError("on a GPU, sparse_tokens may be at most {}", kMostChosen * 16);
    const std::string cubin =
        backend.compile_text(std::string(kResolveKernelText), {{"resolve.h", kResolveText}});
    const Code code{"kernel_resolve", cubin.data(), cubin.data() + cubin.size(),
                    Form{kThreads, 4 * (kThreads + (4 * slow.chosen_pages))}};
    driver_.call([&] {
      return driver_.device.load(code, &kernel_) &&
             (slow.bytes == 0 || driver_.memory.allocate_pinned(slow.bytes, &slow_));
    });
  }

  ~CudaTiers() override {
    const ::Device::Scope scope(driver_.device);
    driver_.device.finish();
    driver_.device.unload(kernel_);
    driver_.memory.release_pinned(slow_);
  }

  void start(std::span<const Transfer> transfers, Direction direction) override {
    driver_.call([&] {
      void* const stream = driver_.device.stream();
      return std::ranges::all_of(transfers, [&](const Transfer& own) {
        std::byte* const slow = static_cast<std::byte*>(slow_) + own.slow;
        return direction == Direction::load
                   ? driver_.memory.queue_upload(own.fast, slow, own.bytes, stream)
                   : driver_.memory.queue_download(slow, own.fast, own.bytes, stream);
      });
    });
  }

  void wait(int64_t /*queue*/) override {}  // The stream keeps the order.

  void resolve(const Resolve* call, int64_t lanes) override {
    const std::array buffers{Address{const_cast<Resolve*>(call)}, Address{slow_}};
    driver_.call(
        [&] { return driver_.device.launch({&kernel_, lanes, buffers.data(), buffers.size()}); });
  }

  Failures take_failures() override { return {}; }

 private:
  Driver& driver_;
  ::Kernel kernel_{};
  void* slow_ = nullptr;
};

class CudaProcessor final : public Processor {
 public:
  explicit CudaProcessor(const cuda::Backend& backend) : backend_(backend) {}
  ~CudaProcessor() override { workspaces_.clear(); }  // While there is a driver.

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    void* memory = nullptr;
    driver_.call([&] {
      return driver_.device.allocate(bytes, &memory) && driver_.device.fill({memory}, 0, bytes);
    });
    return {static_cast<std::byte*>(memory), [this](std::byte* own) {
              const ::Device::Scope scope(driver_.device);
              driver_.device.release(own);
            }};
  }

  void upload(std::byte* to, std::span<const std::byte> from) override {
    driver_.call([&] {
      return from.empty() || driver_.memory.queue_upload(to, from.data(), from.size(), stream());
    });
  }

  void download(std::span<std::byte> to, const std::byte* from) override {
    driver_.call([&] {
      return driver_.device.read(to.data(), {const_cast<std::byte*>(from)}, std::ssize(to));
    });
  }

  // An exception must not pass through a recording, which would then never end.
  void replay(const std::array<int64_t, 2>& key, const std::function<void()>& work) override {
    const auto enqueue = [&] {
      try {
        work();
        return true;
      } catch (const std::exception& error) {
        return fail("%s", error.what());
      }
    };
    driver_.call([&] { return driver_.device.replay(key.data(), sizeof key, enqueue); });
  }

  std::unique_ptr<Tiers> make_tiers(const SlowTier& slow) override {
    return std::make_unique<CudaTiers>(driver_, backend_, slow);
  }

 private:
  void* stream() const override { return driver_.device.stream(); }

  const cuda::Backend& backend_;
  Driver driver_;
};

}  // namespace

std::unique_ptr<Processor> cuda_processor(const Backend& backend) {
  return std::make_unique<CudaProcessor>(dynamic_cast<const cuda::Backend&>(backend));
}

std::shared_ptr<std::byte> pinned_memory(int64_t bytes) {
  const auto driver = std::make_shared<Driver>();
  void* memory = nullptr;
  driver->call([&] { return driver->memory.allocate_pinned(bytes, &memory); });
  return {static_cast<std::byte*>(memory), [driver](std::byte* own) {
            const ::Device::Scope scope(driver->device);
            driver->memory.release_pinned(own);
          }};
}

}  // namespace sunward::memory
