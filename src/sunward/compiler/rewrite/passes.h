#pragma once

#include "sunward/compiler/rewrite/plan.h"

// Graph in, graph out. A tensor that survives a pass keeps its id and its values.

namespace sunward {

/// Adds the requirement that each table keeps to its range, as soon as it has its values.
Graph check_ranges(Graph graph);

/// Copies the weights of a grouped product into panels, if they are not constants, which are
/// packed.
Graph lay_out_group_weights(Graph graph);

/// Nothing ever reads an element of an empty tensor, so its loads become constants.
Graph drop_empty_work(Graph graph);

/// Sort kernels take a fixed length. A shorter line is filled up with keys that sort last.
Graph pad_sorts(Graph graph);

/// Makes reductions that schedules can take as they are: no empty or one-term ones, no argmin or
/// argmax, and no sum so long that one accumulator would lose precision.
Graph simplify_reductions(Graph graph);

/// m = sum(x) / n  ->  m + sum(x - m) / n, for a mean that the model subtracts. That of a flat
/// region is then exact, where a normalisation would enlarge its rounding hundreds of times.
Graph refine_means(Graph graph);

/// Does in two levels the reductions that have too few outputs to keep a device of this many
/// multiprocessors busy.
Graph split_reductions(Graph graph, int64_t units);

/// y = f32(x[i]); z = g(y[j])  ->  z = g(f32(x[j])), so that tensor cores get the short floats.
Graph inline_widenings(Graph graph);

/// sum(x * w), of short floats  ->  y = f32(x); sum(y * f32(w)), so that no task widens the rows
/// again. A convolution's weights get a copy too, which opens all of f32's algorithms to it.
Graph widen_products(Graph graph, bool keeps_bf16);

/// y = x[f(i)]; z = g(y[j])  ->  z = g(x[f(j)])
Graph inline_views(Graph graph);

/// Rounds numbers to f32 as kernels do, so that what is folded compares equal to what is computed.
Graph round_literals(Graph graph);

/// Computes what depends on constants alone, outputs aside.
Graph fold_constants(Graph graph, int threads);
/// The same, but quantised constants stay as they are.
Graph fold_all_but_dequantizers(Graph graph, int threads);

/// w = (f32(q) - z) * s; sum(x * w)  ->  sum(x * ((f32(q) - z) * s)), so that the weights stay
/// narrow. With `has_dots`, the same for a quantised `x`, so that the sum can be one of integers. A
/// convolution needs both, and is left alone if it `prefers_floats`.
Graph inline_dequantizers(Graph graph, int threads, bool has_dots,
                          const std::function<bool(const Graph&, const Node&)>& prefers_floats);

/// (sum(x * w) + b) * s + t  ->  sum(x * (w * s)) + (b * s + t), as BatchNorm after a convolution.
Graph fold_scales(Graph graph);

/// Makes one convolution of the phases of a transposed one, with a run of channels for each, if
/// Winograd's algorithm then gains. Gives nothing if it never does.
///
///     y[c, i] = (i even ? a[c, i / 2] : b[c, i / 2])  ->  ab[c + C * ((i + 1) % 2), (i + 1) / 2]
std::optional<Graph> merge_phases(Graph graph, const std::function<bool(const Node&)>& may_change);

/// sum(x[i + r - 1] * w[r] where inside)  ->  p = x with a border of zeros; sum(p[i + r] * w[r])
/// Not for those that will take Winograd's algorithm, which pads as it reads.
Graph pad_convolutions(Graph graph, Algorithms algorithms, const std::set<LayerId>& direct = {});

/// sum(a * b where c)  ->  select(c, sum(a * b), 0), or sum(select(c, a, 0) * b) if c moves with
/// the sum. A register tile over all pairs beats a plain loop over the live ones, as in causal
/// attention. That keeps its domain too, for values that are not finite: see masked_terms.h.
Graph unmask_products(Graph graph);

/// Finds constant masks whose matrices are a triangle, a band or a diagonal, and the terms that
/// they turn into zeros, through a softmax too. Gives nothing if they leave every product whole.
///
///     sum(k) w[i, k] * v[k, j]  ->  sum(k) (w[i, k] where the band holds) * v[k, j]
///     sum(k) diagonal[i, k] * b[k, j]  ->  diagonal[i, i] * b[i, j]
std::optional<Graph> skip_masked_work(Graph graph);

/// y = sum(a * b); z = select(test(c), f(y), d)  ->  y = sum(a * b where c), which is how a bound
/// must count a plan. It undoes unmask_products.
Graph without_unread_products(Graph graph);

/// Rounds the f32 weights of matrix products to bf16, to i8 with a scale for each output, or to i4
/// with one for each 32 of its weights. Unlike the other passes, this changes the model's results.
/// Gives nothing if it has no such weights.
std::optional<Graph> narrow_weights(Graph graph, DType type, int threads);

/// Puts a copy between such a convolution and an input or output, whose layout is not ours to
/// choose.
Graph copy_at_the_edges(Graph graph, const std::function<bool(const Node&)>& wants_channels_last);

/// Moves maps into their readers where that costs no extra work, and leaves a reader with no more
/// than `most_inputs` tensors.
Graph inline_maps(Graph graph, size_t most_inputs = SIZE_MAX);
/// The same, but a sum of two whole tensors is repeated in two readers too. A device has no cache
/// to hand it on in, so a residual before a norm would otherwise pass through main memory.
Graph inline_maps_for_device(Graph graph, size_t most_inputs);

/// erf(x / c)  ->  erf(x * (1 / c)), as exporters write GELU.
/// tanh(softplus(x))  ->  n / (n + 2) with n = e * (e + 2) and e = exp(x), as in Mish.
Graph cheapen_functions(Graph graph);

}  // namespace sunward
