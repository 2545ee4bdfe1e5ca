#pragma once

#include "sunward/compiler/target/backend.h"
#include "sunward/compiler/target/cpu/toolchain.h"

namespace sunward::opencl {

/// OpenCL C 1.2. A kernel's object is its whole source, which the device's driver compiles.
class Backend final : public sunward::Backend {
 public:
  struct Device {
    std::string name;
    bool has_doubles = false;
    int64_t parameter_bytes = 0;
  };

  explicit Backend(Device device) : device_(std::move(device)), toolchain_(host_isa()) {}

  Target target() const override { return Target::opencl; }
  std::string instruction_set() const override { return "opencl-1.2"; }
  /// Throws InputError for a kernel that the device cannot take.
  CompiledKernel compile(const tile::Kernel& scheduled) const override;
  std::string_view source_ending() const override { return ".cl"; }
  std::map<std::string, std::string_view> headers() const override;
  const cpu::Toolchain& toolchain() const override { return toolchain_; }

 private:
  void check_limits(const tile::Kernel& kernel, const KernelSource& source) const;

  Device device_;
  cpu::Toolchain toolchain_;
};

}  // namespace sunward::opencl
