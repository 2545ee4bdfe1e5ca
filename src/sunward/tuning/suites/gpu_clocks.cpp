#include "sunward/tuning/suites/gpu_clocks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "sunward/error.h"

namespace sunward::suites {
namespace {

// From nvml.h.
constexpr int kMultiprocessorClock = 1;
constexpr int kLibraryNotFound = 12;

}  // namespace

template <class... Arguments>
int GpuClocks::call(const char* function, Arguments... arguments) const {
  void* address = library_ != nullptr ? dlsym(library_, function) : nullptr;
  return address != nullptr ? reinterpret_cast<int (*)(Arguments...)>(address)(arguments...)
                            : kLibraryNotFound;
}

GpuClocks::GpuClocks(std::optional<int> lock_megahertz, const char* library)
    : library_(dlopen(library, RTLD_NOW)) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::string first = visible != nullptr ? visible : "0";
  first = first.substr(0, first.find(','));
  int status = call("nvmlInit_v2");
  if (status == 0 && first.find('-') != std::string::npos) {
    status = call("nvmlDeviceGetHandleByUUID", first.c_str(), &device_);
  } else if (status == 0) {
    status = call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(std::atoi(first.c_str())),
                  &device_);
  }
  if (status != 0) device_ = nullptr;
  if (!lock_megahertz) return;
  const auto megahertz = static_cast<unsigned>(*lock_megahertz);
  if (status == 0) status = call("nvmlDeviceSetGpuLockedClocks", device_, megahertz, megahertz);
  if (status != 0)
    throw Error("the GPU's clock could not be locked, which takes NVML and root; its status was {}",
                status);
  is_locked_ = true;
}

GpuClocks::~GpuClocks() {
  if (is_locked_) call("nvmlDeviceResetGpuLockedClocks", device_);
  call("nvmlShutdown");
}

void GpuClocks::read() {
  unsigned megahertz = 0;
  if (device_ == nullptr ||
      call("nvmlDeviceGetClockInfo", device_, kMultiprocessorClock, &megahertz) != 0)
    return;
  slowest_ = slowest_ == 0 ? megahertz : std::min(slowest_, megahertz);
  fastest_ = std::max(fastest_, megahertz);
}

std::optional<std::string> GpuClocks::take_warning() {
  const unsigned slowest = std::exchange(slowest_, 0);
  const unsigned fastest = std::exchange(fastest_, 0);
  if (fastest == 0) return "the GPU's clock could not be read";
  if (fastest <= 1.05 * slowest) return std::nullopt;
  return fmt::format("the GPU's clock moved between {} and {} MHz", slowest, fastest);
}

}  // namespace sunward::suites
