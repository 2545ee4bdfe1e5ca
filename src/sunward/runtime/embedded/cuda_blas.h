// Plain matrix products by cuBLASLt, which is opened only for a model that has one.
#pragma once

#include <glob.h>
#include <limits.h>
#include <sys/auxv.h>

#include "device.h"

namespace {

#define BLAS(name, ...) succeeds(SUNWARD_ENTRY(library_, name), __VA_ARGS__)

// `packages` is a folder that pip installs in.
void* open_blas_from_pip(const char* packages, int major) {
  char file[PATH_MAX];
  snprintf(file, sizeof file, "%s/nvidia/%s/lib/libcublasLt.so.%d", packages,
           major == 12 ? "cublas" : "cu13", major);
  return dlopen(file, RTLD_NOW);
}

// In the Python environment from whose `bin` this process was started, if it was.
void* open_blas_of_this_program(int major) {
  const char* program = (const char*)getauxval(AT_EXECFN);
  const char* name = program != nullptr ? strrchr(program, '/') : nullptr;
  if (name == nullptr) return nullptr;
  char pattern[PATH_MAX];
  snprintf(pattern, sizeof pattern, "%.*s/../lib/python3*/site-packages", (int)(name - program),
           program);
  glob_t found{};
  glob(pattern, 0, nullptr, &found);
  void* library = nullptr;
  for (size_t i = 0; library == nullptr && i < found.gl_pathc; ++i)
    library = open_blas_from_pip(found.gl_pathv[i], major);
  globfree(&found);
  return library;
}

void* open_blas(int major, const char* packages) {
  void* library = dlopen(major == 12 ? "libcublasLt.so.12" : "libcublasLt.so.13", RTLD_NOW);
  if (library == nullptr) library = open_blas_of_this_program(major);
  return library != nullptr || *packages == '\0' ? library : open_blas_from_pip(packages, major);
}

// The library's matrices are column-major, so it makes output^T = right^T * left^T.
class Blas {
 public:
  // Takes the newest that a driver for this CUDA runs. `packages` is where pip had put one when the
  // model was built, or is empty.
  bool open(int cuda_major, const char* packages) {
    if (handle_ != nullptr) return true;
    library_ = cuda_major >= 13 ? open_blas(13, packages) : nullptr;
    if (library_ == nullptr) library_ = open_blas(12, packages);
    if (library_ == nullptr) {
      return fail(
          "the model uses cuBLASLt; install that of CUDA %d, or put its folder in LD_LIBRARY_PATH",
          cuda_major >= 13 ? 13 : 12);
    }
    return BLAS(cublasLtCreate, &handle_);
  }
  void close() {
    if (handle_ != nullptr) BLAS(cublasLtDestroy, handle_);
  }

  bool prepare(const Gemm& gemm, void** made) {
    Plan* plan = (Plan*)calloc(1, sizeof(Plan));
    *made = plan;
    if (plan == nullptr) return fail("there is not enough memory");
    const int type = gemm.type == 1 ? kF32 : gemm.type == 2 ? kF16 : kBf16;
    const auto layout = [&](void** to, long rows, long columns, bool transposed) {
      const long height = transposed ? columns : rows;
      return BLAS(cublasLtMatrixLayoutCreate, to, type, height, transposed ? rows : columns,
                  height);
    };
    return BLAS(cublasLtMatmulDescCreate, &plan->operation, gemm.allows_tf32 ? kInTf32 : kInF32,
                kF32) &&
           set(*plan, kTransposesFirst, (int)gemm.right_is_transposed) &&
           set(*plan, kTransposesSecond, (int)gemm.left_is_transposed) &&
           (gemm.bias < 0 || set(*plan, kEpilogue, kAddsBias)) &&
           layout(&plan->layouts[0], gemm.columns, gemm.depth, gemm.right_is_transposed) &&
           layout(&plan->layouts[1], gemm.depth, gemm.rows, gemm.left_is_transposed) &&
           layout(&plan->layouts[2], gemm.columns, gemm.rows, false);
  }

  void discard(void* made) {
    Plan* plan = (Plan*)made;
    if (plan->operation != nullptr) BLAS(cublasLtMatmulDescDestroy, plan->operation);
    for (void* layout : plan->layouts) {
      if (layout != nullptr) BLAS(cublasLtMatrixLayoutDestroy, layout);
    }
    free(plan);
  }

  // The workspace lies in the call's own scratch memory, since calls on other streams may overlap.
  bool multiply(void* made, const Gemm& gemm, char* const* buffers, char* scratch, void* stream) {
    char* const workspace = scratch + (-(unsigned long)scratch % kWorkspaceAlignment);
    const Plan& plan = *(Plan*)made;
    const float one = 1, zero = 0;
    return (gemm.bias < 0 || set(plan, kBias, buffers[gemm.bias])) &&
           BLAS(cublasLtMatmul, handle_, plan.operation, &one, buffers[gemm.right], plan.layouts[0],
                buffers[gemm.left], plan.layouts[1], &zero, buffers[gemm.output], plan.layouts[2],
                buffers[gemm.output], plan.layouts[2], nullptr, workspace, kWorkspaceBytes, stream);
  }

 private:
  struct Plan {
    void* operation;
    void* layouts[3];
  };

  // As in target/cuda/blas.cpp, which reserves their sum.
  static constexpr size_t kWorkspaceBytes = 32 << 20, kWorkspaceAlignment = 256;

  // From cuBLAS's headers.
  static constexpr int kF32 = 0, kF16 = 2, kBf16 = 14, kInF32 = 68, kInTf32 = 77;
  static constexpr int kTransposesFirst = 3, kTransposesSecond = 4, kEpilogue = 7, kBias = 8,
                       kAddsBias = 4;

  template <class Value>
  bool set(const Plan& plan, int attribute, Value value) {
    return BLAS(cublasLtMatmulDescSetAttribute, plan.operation, attribute, &value, sizeof value);
  }

  void* library_ = nullptr;
  void* handle_ = nullptr;
};

}  // namespace
