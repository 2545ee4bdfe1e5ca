#pragma once

#include <algorithm>

#include "sunward/compiler/rewrite/winograd.h"
#include "sunward/compiler/schedule/nest.h"

namespace sunward::winograd {

/// Where the patches of a convolution lie, and what they read.
struct Patches {
  Nest nest;
  WinogradShape shape;
  int64_t side = 0;
  WinogradLine down = shape.lines[0];
  WinogradLine across = shape.lines[1];

  /// The output at `y` and `x` of a patch, in this channel.
  Indices place(const Index& patch, const Index& y, const Index& x, const Index& channel) const {
    Indices at = unflatten(patch, shape.patch_grid(side));
    at[1] = channel;
    at[down.dim] = (at[down.dim] * down.outputs(side)) + y;
    at[across.dim] = (at[across.dim] * across.outputs(side)) + x;
    return at;
  }

  /// Whether a place is inside the output, or with `is_input`, in what the output reads.
  Predicate is_inside(const Indices& at, bool is_input) const {
    const auto along = [&](const WinogradLine& line) {
      return Predicate::below(at[line.dim],
                              shape.extents[line.dim] + (is_input ? line.taps - 1 : 0));
    };
    return along(down) & along(across);
  }

  Axes transformed_taps() const {
    Axes taps = nest.reduce_axes;
    std::erase_if(taps, [&](const Axis& tap) { return std::ranges::count(shape.depth, tap) > 0; });
    return taps;
  }

  /// An input of the image, and where it is not padding.
  struct Pixel {
    Expr value;
    Predicate exists;
  };

  /// The first input in the window of the output `at`, at the current depth.
  Pixel pixel_at(Indices at) const {
    // A patch may hang over the edge. Where no padding ends a flat image, the last pixel continues
    // it.
    for (const WinogradLine& line : shape.lines) {
      if (!nest.domain.uses(nest.axes[line.dim].name))
        at[line.dim] = min(at[line.dim], shape.extents[line.dim] + line.taps - 2);
    }
    Substitution values = assign(nest.axes, at);
    for (const Axis& tap : transformed_taps()) values[tap.name] = 0;
    return {substitute(nest.term->operands[0], values),
            nest.domain.substitute(values) & is_inside(at, /*is_input=*/true)};
  }
};

/// Sets `flag` if the patch's rounding would drown one of its outputs, or it is not finite. `share`
/// is what `channel_shares` gave for the current channel.
tile::Block flag_if_uneven(KernelBuilder& builder, const Patches& patches, const Index& patch,
                           const Expr& share, const Expr& flag);

}  // namespace sunward::winograd
