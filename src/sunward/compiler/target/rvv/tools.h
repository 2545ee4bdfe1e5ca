#pragma once

#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/compiler/target/rvv/cores.h"

// These throw Error, saying what to install, if something is missing or too old for the core.

namespace sunward::rvv {

/// SUNWARD_CXX if set, else the newest clang; lld; and the C library for RISC-V.
cpu::Recipe find_recipe(const Core& core);

Path find_llvm_mca(const Core& core);

}  // namespace sunward::rvv
