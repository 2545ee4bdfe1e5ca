#include "sunward/compiler/rewrite/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/quantized.h"

namespace sunward {
namespace {

/// Orders the node's dimensions as they lie in what it reads. Those that it does not read along,
/// and those of extent one, keep their places.
Layout follow(const Node& node, const Index& address) {
  Layout layout = Layout::row_major(node.axes.size());
  if (address.reads_tables()) return layout;  // Gathered rows have no stride to go by.
  std::vector<size_t> places;
  std::ranges::copy_if(layout.order, std::back_inserter(places),
                       [&](size_t dim) { return address.uses(node.axes[dim].name); });
  std::vector<size_t> dims = places;
  std::ranges::stable_sort(dims, std::greater{},
                           [&](size_t dim) { return mean_stride(address, node.axes[dim]); });
  for (size_t i = 0; i < dims.size(); ++i) layout.order[places[i]] = dims[i];
  return layout;
}

void move_innermost(Layout& layout, size_t dim) {
  std::erase(layout.order, dim);
  layout.order.push_back(dim);
}

/// Orders a tensor's dimensions as the reader's loops run through them, so that heads that a
/// reshape joins after a transpose lie side by side.
Layout as_read(const Node& reader, const Expr& read) {
  const Axes loops = reader.all_axes();
  const auto depth = [&](size_t dim) {
    std::pair<size_t, double> key(0, 0);
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      const Index& index = read->indices[dim];
      if (!index.uses(loops[loop].name)) continue;
      const Index step =
          index.substitute({{loops[loop].name, 1}}) - index.substitute({{loops[loop].name, 0}});
      key = {loop + 1, step == 0 ? mean_stride(index, loops[loop]) : 1.0};
    }
    return key;
  };
  Layout layout = Layout::row_major(read->indices.size());
  std::ranges::stable_sort(layout.order, {}, depth);
  return layout;
}

/// Of `layout` and those that keep its innermost dimension, one that a reader needs no division
/// for.
Layout suit_reader(Layout layout, const Tensor& tensor, TensorId id, const Node& reader) {
  for (const Expr& read : loads_in(reader.body)) {
    if (read->source != id || !read->operands.empty()) continue;
    if (layout.offset(read->indices, tensor.shape).is_polynomial()) continue;
    const Layout wanted = as_read(reader, read);
    if (wanted.order.back() == layout.order.back() &&
        wanted.offset(read->indices, tensor.shape).is_polynomial()) {
      return wanted;
    }
  }
  return layout;
}

/// The same if all the readers agree.
Layout suit_readers(const Layout& layout, const Graph& graph, TensorId id,
                    const std::vector<int>& readers) {
  const auto wanted = [&](int place) {
    return suit_reader(layout, graph.tensor(id), id, graph.nodes[place]);
  };
  const Layout first = wanted(readers[0]);
  const auto agrees = [&](int place) { return wanted(place).order == first.order; };
  return std::ranges::all_of(readers, agrees) ? first : layout;
}

/// Those that `product` sums over as it reads the tensor with `read`.
void move_channels_innermost(Layout& layout, const Node& product, const Expr& read) {
  const std::string& channel = product.reduce()->axes[0].name;
  const auto dim =
      std::ranges::find_if(read->indices, [&](auto& index) { return index.uses(channel); });
  if (dim != read->indices.end()) move_innermost(layout, dim - read->indices.begin());
}

/// An instruction takes neighbouring bytes as the terms of its sum.
void suit_dot_products(Layout& layout, const Graph& graph, TensorId id,
                       const std::vector<int>& readers) {
  for (const int place : readers) {
    const auto product = find_contraction(graph, graph.nodes[place]);
    const auto quantized = product ? find_quantized(product->broadcast) : std::nullopt;
    if (quantized && quantized->levels->source == id && !graph.nodes[place].reduce()->axes.empty())
      move_channels_innermost(layout, graph.nodes[place], quantized->levels);
  }
}

/// Weights that the model computes, or a copy of them, are read as a packed panel is.
void suit_convolutions(Layout& layout, const Graph& graph, TensorId id,
                       const std::vector<int>& readers) {
  for (const int place : readers) {
    const std::optional<Expr> weights = convolution_weights(graph.nodes[place]);
    if (weights && (*weights)->source == id)
      move_innermost(layout, output_channel_dim(graph.nodes[place]));
  }
}

/// Lookups take a table to be so, and where the data chooses an address there is no order to
/// follow.
bool stays_row_major(const Graph& graph, const Node& node, const std::vector<int>& readers) {
  const auto looks_up = [&](const Node& own) {
    return own.reduce() != nullptr && !own.tables().empty();
  };
  return graph.tensor(node.output).values || looks_up(node) ||
         is_read_by_flow(graph, node.output) ||
         std::ranges::any_of(readers, [&](int place) { return looks_up(graph.nodes[place]); });
}

/// Whether a reduction picks whole rows of the tensor by data, which must then be contiguous.
bool has_gathered_rows(const Graph& graph, TensorId id, const std::vector<int>& readers) {
  const auto picks_rows = [&](const Expr& read) {
    return read->source == id && !read->operands.empty() &&
           read->indirect_dims.back() + 1 < read->indices.size();
  };
  return std::ranges::any_of(readers, [&](int place) {
    const Node& reader = graph.nodes[place];
    return reader.reduce() != nullptr && std::ranges::any_of(loads_in(reader.body), picks_rows);
  });
}

/// By tensor: whether any contraction depends on it.
std::vector<bool> feeding_products(const Graph& graph) {
  std::vector<bool> feeds(graph.tensors.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (!feeds[node.output] && !find_contraction(graph, node)) continue;
    for (const TensorId input : node.inputs()) feeds[input] = true;
  }
  return feeds;
}

}  // namespace

Layout Layout::row_major(size_t rank) {
  Layout layout{std::vector<size_t>(rank)};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  return layout;
}

Indices Layout::arrange(const Indices& by_dimension) const {
  Indices arranged;
  for (const size_t dim : order) arranged.push_back(by_dimension.at(dim));
  return arranged;
}

Index Layout::offset(const Indices& position, const Shape& shape) const {
  if (!whole) return flatten(arrange(position), arrange(shape));
  return flatten(arrange(position), arrange(whole->shape)) +
         flatten(arrange(whole->corner), arrange(whole->shape));
}

Dims Layout::strides(const Shape& shape) const {
  const Dims arranged = row_major_strides(to_dims(arrange(shape)));
  Dims strides(order.size());
  for (size_t i = 0; i < order.size(); ++i) strides[order[i]] = arranged[i];
  return strides;
}

Index address_of(const Graph& graph, const std::vector<Layout>& layouts, const Expr& read) {
  return layouts[read->source].offset(read->indices, graph.tensor(read->source).shape);
}

bool suits_planar(const Graph& graph, const std::vector<Layout>& layouts, const Node& node) {
  constexpr int64_t kNarrowest = 8;
  constexpr int64_t kMostWeights = 1 << 18;
  const auto product = find_contraction(graph, node);
  if (!product || node.body.type() != DType::f32 || !node.reduce()->domain.always()) return false;
  const auto& [image, weights, column_dim] = *product;
  const Axis& last = node.axes.back();
  const Shape extents = extents_of(node.all_axes());
  return is_plain_load(image) && is_plain_load(weights) && is_constant(graph, weights) &&
         column_dim > 0 && !depends_on_sizes(Shape(extents.begin() + 1, extents.end())) &&
         !uses(weights, last.name) && last.extent.value() >= kNarrowest &&
         address_of(graph, layouts, image).stride_of(last.name) == 1 &&
         element_count(graph.tensor(weights->source)) <= kMostWeights;
}

std::vector<Layout> choose_layouts(const Graph& graph) { return choose_layouts(graph, {}); }

std::vector<Layout> choose_layouts(const Graph& graph,
                                   const std::function<bool(const Node&)>& takes_winograd) {
  std::vector<Layout> layouts;
  for (const Tensor& tensor : graph.tensors) {
    layouts.push_back(Layout::row_major(tensor.shape.size()));
  }
  const auto consumers = consumers_of(graph);
  const std::vector<bool> feeds_product = feeding_products(graph);
  for (const Node& node : graph.nodes) {
    if (graph.is_output(node.output) || !(node.is_map() || node.reduce() != nullptr)) continue;
    if (stays_row_major(graph, node, consumers[node.output])) continue;
    if (is_view(node) && has_gathered_rows(graph, node.output, consumers[node.output])) continue;
    if (takes_winograd && !feeds_product[node.output] && suits_planar(graph, layouts, node) &&
        !takes_winograd(node)) {
      continue;
    }
    Layout& layout = layouts[node.output];
    if (const auto contraction = find_contraction(graph, node)) {
      move_innermost(layout, contraction->column_dim);
    } else if (is_flagged_convolution(node)) {
      move_innermost(layout, 1);
    } else if (const auto read = main_load(graph, node)) {
      layout = follow(node, address_of(graph, layouts, *read));
    }
    if (node.is_map() && is_integer(node.body.type()) && bits_of(node.body.type()) <= 8)
      suit_dot_products(layout, graph, node.output, consumers[node.output]);
    if (takes_winograd && node.is_map())
      suit_convolutions(layout, graph, node.output, consumers[node.output]);
    if (consumers[node.output].size() > 1)
      layout = suit_readers(layout, graph, node.output, consumers[node.output]);
    if (consumers[node.output].size() != 1) continue;
    const Node& reader = graph.nodes[consumers[node.output][0]];
    if (takes_winograd && node.is_map() && takes_winograd(reader)) {
      const Expr image = find_contraction(graph, reader)->broadcast;
      if (image->source == node.output) move_channels_innermost(layout, reader, image);
    }
    // An output is row-major. If it enlarges a map, reordering costs less in that map.
    const bool enlarged = node.is_map() && reader.is_map() && graph.is_output(reader.output) &&
                          point_count(reader.axes) > point_count(node.axes);
    layout = enlarged ? Layout::row_major(node.axes.size())
                      : suit_reader(layout, graph.tensor(node.output), node.output, reader);
  }
  return layouts;
}

}  // namespace sunward
