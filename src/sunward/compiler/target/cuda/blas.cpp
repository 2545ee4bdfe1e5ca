#include "sunward/compiler/target/cuda/blas.h"

#include "sunward/compiler/target/cuda/site_packages.h"
#include "sunward/core/base/hash.h"

namespace sunward::cuda {

std::optional<Path> packages_with_blas(int driver_major) {
  for (const Path& site : site_packages()) {
    std::error_code missing;
    if ((driver_major >= 13 && exists(site / "nvidia/cu13/lib/libcublasLt.so.13", missing)) ||
        exists(site / "nvidia/cublas/lib/libcublasLt.so.12", missing))
      return site;
  }
  return std::nullopt;
}

CompiledKernel blas_kernel(const tile::LibraryGemm& gemm, const std::string& tile_text) {
  // What NVIDIA advises for Hopper, and room to align it. embedded/cuda_blas.h counts on both.
  constexpr int64_t kScratchBytes = (32 << 20) + 256;
  CompiledKernel kernel{
      .source = {
          .symbol = "library_" + fingerprint(tile_text).substr(0, 20),
          .text = "// cuBLASLt does the product that the .tile file beside this one describes.\n",
          .scratch_bytes = kScratchBytes,
          .library = gemm}};
  if (const auto packages = packages_with_blas()) {
    kernel.object = cache_folder() / ("packages-" + fingerprint(packages->string()));
    write_file(kernel.object, packages->string());
  }
  return kernel;
}

}  // namespace sunward::cuda
