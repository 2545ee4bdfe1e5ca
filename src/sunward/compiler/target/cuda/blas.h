#pragma once

#include <optional>
#include <string>

#include "sunward/compiler/target/backend.h"
#include "sunward/compiler/target/cuda/nvrtc.h"

namespace sunward::cuda {

/// The site-packages folder where pip has put a cuBLASLt that a driver for this CUDA runs.
std::optional<Path> packages_with_blas(int driver_major = kAnyDriver);

/// A plain product that cuBLASLt does. Its object is the name of that folder, if there is one,
/// since the programs that will load it may lie outside the Python environment.
CompiledKernel blas_kernel(const tile::LibraryGemm& gemm, const std::string& tile_text);

}  // namespace sunward::cuda
