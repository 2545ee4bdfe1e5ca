#pragma once

#include <optional>
#include <string>

namespace sunward::suites {

/// The clock of the first visible NVIDIA GPU, through NVML.
class GpuClocks {
 public:
  /// It changes nothing unless `lock_megahertz` is given, and then undoes that on destruction. It
  /// throws Error if it cannot lock.
  explicit GpuClocks(std::optional<int> lock_megahertz, const char* library = "libnvidia-ml.so.1");
  GpuClocks(const GpuClocks&) = delete;
  GpuClocks& operator=(const GpuClocks&) = delete;
  ~GpuClocks();

  void read();
  /// If the readings since the last call differ by over 5%, or there were none.
  std::optional<std::string> take_warning();

 private:
  template <class... Arguments>
  int call(const char* function, Arguments... arguments) const;

  void* library_;
  void* device_ = nullptr;
  bool is_locked_ = false;
  unsigned slowest_ = 0;
  unsigned fastest_ = 0;
};

}  // namespace sunward::suites
