#pragma once

#include <map>
#include <string_view>

#include "sunward/compiler/target/backend.h"

namespace sunward::cuda {

/// CUDA C++ that states a product's types, sizes and epilogue, for the templates in this folder.
KernelSource cutlass_source(const tile::LibraryGemm& call);
/// Those templates, by name. It includes the backend's headers too.
std::map<std::string, std::string_view> cutlass_headers(const tile::LibraryGemm& call);

}  // namespace sunward::cuda
