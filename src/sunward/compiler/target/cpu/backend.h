#pragma once

#include "sunward/compiler/target/backend.h"
#include "sunward/compiler/target/cpu/toolchain.h"

namespace sunward::cpu {

/// C++ with vector extensions, for x86-64 and AArch64.
class Backend final : public sunward::Backend {
 public:
  explicit Backend(const Isa& isa) : toolchain_(isa) {}

  Target target() const override { return Target::cpu; }
  std::string instruction_set() const override { return std::string(toolchain_.isa().name); }
  CompiledKernel compile(const tile::Kernel& scheduled) const override;
  std::string_view source_ending() const override { return ".cpp"; }
  std::map<std::string, std::string_view> headers() const override;
  const Toolchain& toolchain() const override { return toolchain_; }

 private:
  Toolchain toolchain_;
};

}  // namespace sunward::cpu
