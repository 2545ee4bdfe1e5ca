#include "sunward/tuning/optimize/references.h"

#include <array>

namespace sunward {
namespace {

constexpr auto kReferences = std::to_array<LanguageReference>({
    {
        "tile",
        "The .tile language, for kernels",
#include "tile.md.text"
    },
    {
        "graph",
        "The .graph language, for models",
#include "graph.md.text"
    },
    {
        "gemm",
        "The .gemm language, for CUTLASS kernels",
#include "gemm.md.text"
    },
    {
        "check",
        "What the checker proves, and how to read a counterexample",
#include "check.md.text"
    },
    {
        "bench",
        "What the judge takes as problems and solutions",
#include "bench.md.text"
    },
});

}  // namespace

std::span<const LanguageReference> language_references() { return kReferences; }
std::string_view tile_reference() { return kReferences[0].markdown; }
std::string_view graph_reference() { return kReferences[1].markdown; }

}  // namespace sunward
