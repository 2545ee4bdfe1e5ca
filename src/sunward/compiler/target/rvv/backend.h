#pragma once

#include <memory>

#include "sunward/compiler/target/backend.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/compiler/target/rvv/time_model.h"

namespace sunward::rvv {

/// C++ with RVV 1.0 intrinsics, for vectors of any length.
class Backend final : public sunward::Backend {
 public:
  /// Modelled times are for `threads` such cores. Throws Error, saying what to install, if a tool
  /// is missing.
  Backend(const Core& core, int threads);

  Target target() const override { return Target::rvv; }
  std::string instruction_set() const override { return std::string(toolchain_.isa().name); }
  /// The object's assembly text lies beside it, with the ending ".s".
  CompiledKernel compile(const tile::Kernel& scheduled) const override;
  std::string_view source_ending() const override { return ".cpp"; }
  std::map<std::string, std::string_view> headers() const override {
    return toolchain_.recipe().headers;
  }
  const cpu::Toolchain& toolchain() const override { return toolchain_; }

 private:
  Core core_;
  int threads_;
  cpu::Toolchain toolchain_;
  std::shared_ptr<const TimeModel> model_;  ///< Null for a core that has none.
};

}  // namespace sunward::rvv
