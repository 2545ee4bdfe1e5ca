#pragma once

#include <optional>
#include <vector>

#include "sunward/compiler/gemm/product.h"
#include "sunward/core/machine/gpu.h"

namespace sunward::gemm {

/// The parts of a tiling that an author gave.
struct Wishes {
  std::optional<std::array<int64_t, 3>> tile;
  std::optional<std::array<int64_t, 2>> cluster;
  std::optional<int64_t> stages;
  std::optional<Style> style;

  /// `tiling` with those parts in the place of its own.
  Tiling imposed_on(Tiling tiling) const;
};

// These are for a product that has no objection.

/// The valid tiling that is nearest to the wishes, and of several the most promising.
Tiling nearest_tiling(const Product& product, const Wishes& wishes);

/// Throws InputError, with a tiling that fits, if the product's own needs more shared memory than
/// this GPU has. Some that came after sm_80 have less.
void check_fits(const Product& product, const Gpu& gpu);

/// Valid tilings that are worth a build each, the most promising first, for a GPU with this many
/// multiprocessors and this much shared memory for a block.
std::vector<Tiling> promising_tilings(const Product& product, int64_t units, int64_t shared_limit);

}  // namespace sunward::gemm
