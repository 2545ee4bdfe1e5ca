#include "sunward/compiler/target/backend.h"

namespace sunward {
CompiledKernel Backend::compile_cutlass(const tile::LibraryGemm& /*call*/) const {
  throw Error("the target {} has no CUTLASS kernels", name_of(target()));
}

}  // namespace sunward
