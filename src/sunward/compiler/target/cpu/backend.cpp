#include "sunward/compiler/target/cpu/backend.h"

#include "sunward/compiler/lower/lower.h"
#include "sunward/compiler/target/cpu/emit.h"

namespace sunward::cpu {

CompiledKernel Backend::compile(const tile::Kernel& scheduled) const {
  const int64_t lanes = toolchain_.isa().lanes();
  const KernelSource source = emit(tile::lower_for_cpu(scheduled, lanes), lanes);
  return {.source = source, .object = toolchain_.compile(source)};
}

std::map<std::string, std::string_view> Backend::headers() const {
  return toolchain_.recipe().headers;
}

}  // namespace sunward::cpu
