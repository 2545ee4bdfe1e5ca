#include "sunward/compiler/schedule/winograd_patches.h"

#include <cmath>

#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::winograd {
namespace {

using tile::Block;
using tile::Scope;

/// Compares the energy of a patch, its sum of squares, with that of its weakest window.
class PatchMeter {
 public:
  PatchMeter(KernelBuilder& builder, const Patches& patches)
      : builder_(builder), patches_(patches) {}

  Block flag_if_uneven(const Index& patch, const Expr& share, const Expr& flag) {
    // How many times a pixel's mean energy in the patch may be that in a window. The error of an
    // output grows with the square root.
    constexpr double kMostContrast = 64;
    // Squares underflow below the first, and transforms could overflow above the second.
    constexpr double kFaintest = 1e-25;
    constexpr double kStrongest = 1e30;
    const auto number = [](double value) { return constant(DType::f32, value); };
    const auto energy = [&](const Expr& input) { return (input * share) * (input * share); };
    const auto over_patch = [&](Block& block, const std::function<Expr(const Expr&)>& term) {
      return add_sum(block, patches_.place(patch, 0, 0, 0), patches_.down.span(patches_.side),
                     patches_.across.span(patches_.side), term);
    };
    Block block;
    const Expr total = over_patch(block, energy);
    const Expr weakest = add_weakest(block, patch, energy);
    // A faint patch is even only if it is all zeros, which takes another look.
    block.emplace_back(tile::store(flag, apply(Op::less, total, number(kFaintest))));
    const Expr faint_sizes = over_patch(
        block, [&](const Expr& input) { return select(flag, apply(Op::abs, input), Expr()); });
    const double windows =
        static_cast<double>(patches_.shape.points(patches_.side)) /
        static_cast<double>(shared_inputs(patches_.down) * shared_inputs(patches_.across));
    const Expr most = apply(Op::min, weakest * number(kMostContrast * windows), number(kStrongest));
    // A spike that lies in every window would drown an output whose weight for it is small.
    const Expr is_even =
        apply(Op::bit_and, apply(Op::less_equal, total, most),
              apply(Op::less_equal, weakest, total * number(1 - (1 / kMostContrast))));
    block.emplace_back(tile::store(flag, apply(Op::bit_or, apply(Op::less, Expr(), faint_sizes),
                                               apply(Op::bit_not, is_even))));
    return block;
  }

 private:
  /// A new register with the sum of `term(input)` over all depths and a box of inputs from
  /// `corner`.
  Expr add_sum(Block& block, Indices corner, int64_t height, int64_t width,
               const std::function<Expr(const Expr&)>& term) {
    Axes axes{{"y", height}, {"x", width}};
    corner[patches_.down.dim] = corner[patches_.down.dim] + axes[0].index();
    corner[patches_.across.dim] = corner[patches_.across.dim] + axes[1].index();
    axes.insert(axes.end(), patches_.shape.depth.begin(), patches_.shape.depth.end());
    const Patches::Pixel pixel = patches_.pixel_at(corner);
    Expr sum = builder_.at(builder_.allocate(block, "sum", DType::f32, {1}, Scope::registers), {0});
    append(block, {tile::store(sum, Expr()), tile::Operation{.reduce_axes = vectorised(axes),
                                                             .reducer = Reducer::sum,
                                                             .domain = pixel.exists,
                                                             .target = sum,
                                                             .value = term(pixel.value)}});
    return sum;
  }

  /// Neighbouring outputs share some inputs, whose energy is a floor for each of their windows.
  static int64_t neighbours(const WinogradLine& line) {
    return std::max<int64_t>(line.taps - 1, 2);
  }
  static int64_t shared_inputs(const WinogradLine& line) {
    return line.taps - neighbours(line) + 1;
  }

  /// Where they start for a group that the edge cuts short: within the last output's window, and
  /// past its first input unless only padding follows. They are then not all that a patch has.
  Index last_shared(const WinogradLine& line) const {
    Indices at = indices_of(patches_.nest.axes);
    at[line.dim] = patches_.shape.extents[line.dim];
    return at[line.dim] - (patches_.pixel_at(at).exists.never() ? 1 : 0);
  }

  /// A new register with the least such floor in a patch.
  Expr add_weakest(Block& block, const Index& patch,
                   const std::function<Expr(const Expr&)>& energy) {
    Expr least =
        builder_.at(builder_.allocate(block, "least", DType::f32, {1}, Scope::registers), {0});
    block.emplace_back(tile::store(least, constant(DType::f32, HUGE_VAL)));
    Shape groups;
    for (const WinogradLine& line : patches_.shape.lines)
      groups.emplace_back(ceil_div(line.outputs(patches_.side), neighbours(line)));
    append(block, loop("group", 0, product(groups), [&](const Index& group) {
             // The shared inputs start with the window of the group's last output.
             Indices corner = patches_.place(patch, 0, 0, 0);
             for (size_t i = 0; i < groups.size(); ++i) {
               const WinogradLine& line = patches_.shape.lines.at(i);
               const Index end = (unflatten(group, groups)[i] + 1) * neighbours(line);
               const Index last = corner[line.dim] + min(end, line.outputs(patches_.side)) - 1;
               corner[line.dim] = min(last, last_shared(line));
             }
             Block own;
             const Expr floor = add_sum(own, corner, shared_inputs(patches_.down),
                                        shared_inputs(patches_.across), energy);
             own.emplace_back(tile::store(least, apply(Op::min, least, floor)));
             return own;
           }));
    return least;
  }

  KernelBuilder& builder_;
  const Patches& patches_;
};

}  // namespace

Block flag_if_uneven(KernelBuilder& builder, const Patches& patches, const Index& patch,
                     const Expr& share, const Expr& flag) {
  return PatchMeter(builder, patches).flag_if_uneven(patch, share, flag);
}

}  // namespace sunward::winograd
