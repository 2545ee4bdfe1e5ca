#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "sunward/core/base/files.h"
#include "sunward/core/tile/kernel.h"
#include "sunward/core/tile/library_gemm.h"
#include "sunward/error.h"
#include "sunward/target.h"

namespace sunward {

namespace cpu {
class Toolchain;
}

/// One file of source. For a CPU it defines
///
///     extern "C" int <symbol>(void* const* arguments, char* scratch, long task);
///
/// If the kernel has sizes, its last argument points to them, as 64-bit integers.
/// It runs one task, with `scratch_bytes` of its own aligned to 64. It returns 0, or 1 if an
/// index that came from data was out of range. simt/emit.h gives the form for devices.
struct KernelSource {
  std::string symbol;  ///< The same for the same code.
  std::string text;
  int64_t scratch_bytes = 0;
  Size tasks = 1;

  // On a device.
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  bool checks_indices = false;
  std::optional<tile::LibraryGemm> library;  ///< If set, a vendor's library does the work.
};

/// What a GPU's assembler gave a kernel.
struct Resources {
  int64_t registers = 0;  ///< For each thread.
  int64_t spill_bytes = 0;
  double occupancy = 0;  ///< The share of a multiprocessor's threads that it can fill.
};

struct CompiledKernel {
  std::string tile_text;
  KernelSource source;
  Path object;  ///< In the cache: an object file, or what the device's driver loads.
  std::optional<Resources> resources;
  /// If the target has a model: the seconds that it predicts, given a value for each size.
  std::function<double(const Substitution& sizes)> model;
  /// Whether the target has no vector form for something that the schedule put on vectors.
  bool is_partly_scalar = false;
  /// What its source includes, by name, if that is more than the backend's headers.
  std::map<std::string, std::string_view> headers;

  /// None for cuBLASLt's kernel.
  std::string object_bytes() const { return object.empty() ? "" : read_file(object); }
};

/// A vendor's compiler failed on a kernel of the vendor's library.
class LibraryBuildError : public Error {
 public:
  using Error::Error;
};

/// Takes tile kernels to machine code for one target. Several threads may call it at once.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Target target() const = 0;
  /// Such as x86-64-v3 or sm_90.
  virtual std::string instruction_set() const = 0;
  /// Lowers, prints and compiles a kernel as a schedule wrote it. It leaves `tile_text` empty.
  virtual CompiledKernel compile(const tile::Kernel& scheduled) const = 0;
  /// The same for a kernel that CUTLASS does. Only CUDA has those.
  virtual CompiledKernel compile_cutlass(const tile::LibraryGemm& call) const;

  /// Of the files of source, such as ".cpp".
  virtual std::string_view source_ending() const = 0;
  /// What those files include, by name.
  virtual std::map<std::string, std::string_view> headers() const = 0;
  /// Builds and links the code around the kernels.
  virtual const cpu::Toolchain& toolchain() const = 0;
};

}  // namespace sunward
