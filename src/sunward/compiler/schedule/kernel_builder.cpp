#include "sunward/compiler/schedule/kernel_builder.h"

#include <algorithm>
#include <ranges>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/core/graph/tables.h"

namespace sunward {
namespace {

using tile::BufferId;

/// Calls `change` for every access, and puts its result in that place.
void map_accesses(tile::Block& body, const std::function<Expr(const Expr&)>& change) {
  map_expressions(body, [&](const Expr& expr) { return replace_loads(expr, change); });
}

/// The same for every mention of a buffer.
void map_buffers(tile::Block& body, const std::function<BufferId(BufferId)>& change) {
  map_accesses(body, [&](const Expr& read) {
    ExprNode node = *read;
    node.source = change(node.source);
    return Expr(std::move(node));
  });
  for_each_statement(body, [&](tile::Statement& statement) {
    if (auto* alloc = std::get_if<tile::Alloc>(&statement)) {
      alloc->buffer = change(alloc->buffer);
    } else if (auto* sort = std::get_if<tile::Sort>(&statement)) {
      *sort = {change(sort->order), change(sort->keys), sort->descending};
    }
  });
}

/// The steps of an unrolled loop read different slices of one tensor. Given only its own slice,
/// each has the same code. The slice starts at a multiple of `alignment` bytes.
void narrow_to_what_is_read(ScheduledKernel& scheduled, BufferId id, int64_t alignment) {
  tile::Buffer& buffer = scheduled.kernel.buffers[id];
  if (buffer.scope != tile::Scope::input || scheduled.arguments[id].packing ||
      buffer.shape.size() != 1 || !buffer.shape[0].is_constant()) {
    return;
  }
  const int64_t size = buffer.shape[0].value();
  Range reach{size, 0};
  map_accesses(scheduled.kernel.body, [&](const Expr& read) {
    if (read->source != id) return read;
    const Range own = read->operands.empty() ? read->indices[0].range() : Range{0, size};
    reach = {std::min(reach.min, own.min), std::max(reach.max, own.max)};
    return read;
  });
  if (reach.min < 0 || reach.max >= size) return;
  reach.min -= reach.min % std::max<int64_t>(alignment / size_of(buffer.type), 1);
  map_accesses(scheduled.kernel.body, [&](const Expr& read) {
    return read->source != id ? read
                              : load(id, read.type(), {read->indices[0] - reach.min}, read->guard);
  });
  buffer.shape = {reach.max - reach.min + 1};
  scheduled.arguments[id].offset = reach.min;
}

}  // namespace

BufferId KernelBuilder::parameter(TensorId tensor, const Shape& shape) {
  for (BufferId id = 0; id < std::ssize(entries_); ++id) {
    const auto& [buffer, argument, data] = entries_[id];
    const bool is_tensor = buffer.is_parameter() && !argument.packing && argument.tensor == tensor;
    if (is_tensor && buffer.shape == shape) return id;
  }
  const Tensor& source = problem_.plan.graph.tensor(tensor);
  const bool written = std::ranges::count(problem_.group.outputs, tensor) > 0;
  const char* input_name = source.data ? "w" : "x";
  entries_.push_back(
      {{written ? "y" : input_name, source.type, shape,
        written ? tile::Scope::output : tile::Scope::input, written && problem_.group.in_place},
       {tensor},
       source.data});
  return static_cast<BufferId>(entries_.size() - 1);
}

Shape KernelBuilder::flat(TensorId tensor) const {
  const std::optional<Layout::Whole>& whole = problem_.plan.layouts[tensor].whole;
  return {product(whole ? whole->shape : problem_.plan.graph.tensor(tensor).shape)};
}

Expr KernelBuilder::bind_load(const Expr& read) {
  if (const auto placed = placements_.find(read->source); placed != placements_.end()) {
    return guarded(read->guard, placed->second(read->indices), constant(read.type(), 0.0));
  }
  const Layout& layout = problem_.plan.layouts[read->source];
  const Shape& shape = problem_.plan.graph.tensor(read->source).shape;
  if (read->operands.empty()) {
    return load(parameter(read->source, flat(read->source)), read.type(),
                {layout.offset(read->indices, shape)}, read->guard);
  }
  // An indirect load keeps its dimensions, to check its positions against.
  std::vector<size_t> dims;
  for (const size_t dim : read->indirect_dims) {
    dims.push_back(std::ranges::find(layout.order, dim) - layout.order.begin());
  }
  return indirect_load(parameter(read->source, layout.arrange(shape)), read.type(),
                       layout.arrange(read->indices), dims, read->operands, read->guard);
}

Expr KernelBuilder::bind(const Expr& expr) {
  return replace_loads(expr, [&](const Expr& read) { return bind_load(read); });
}

Expr KernelBuilder::output_of(const Node& node) {
  return bind(problem_.plan.graph.at(node.output, indices_of(node.axes)));
}

BufferId KernelBuilder::allocate(tile::Block& block, const std::string& name, DType type,
                                 Shape shape, tile::Scope scope) {
  const auto id = static_cast<BufferId>(entries_.size());
  entries_.push_back({{name, type, std::move(shape), scope}});
  block.emplace_back(tile::Alloc{id});
  return id;
}

Expr KernelBuilder::at(BufferId buffer, Indices indices) const {
  return load(buffer, entries_.at(buffer).buffer.type, std::move(indices));
}

bool KernelBuilder::is_constant(const Expr& expr) const {
  return !depends_on_sizes(expr) && std::ranges::all_of(loads_in(expr), [&](const Expr& read) {
    return read->source >= 0 && entries_[read->source].data.has_value();
  });
}

bool KernelBuilder::lies_inside(const Expr& read) const {
  return !read->operands.empty() ||
         Predicate::inside(read->indices[0], entries_[read->source].buffer.shape[0]).always();
}

BufferId KernelBuilder::table(const Array& values) {
  entries_.push_back({{"table", values.type(), {values.size()}, tile::Scope::local}, {}, values});
  return static_cast<BufferId>(entries_.size() - 1);
}

Expr KernelBuilder::pack(const Expr& value, const Axes& axes, const Axes& summed) {
  Packing packing;
  const Expr body = replace_loads(value, [&](const Expr& read) {
    const auto& [buffer, argument, data] = entries_[read->source];
    // The view shares the tensor's memory, and keeps it alive.
    const Array view(buffer.type, to_dims(buffer.shape),
                     {std::make_shared<Array>(*data), data->data()});
    ExprNode node = *read;
    node.source = packing.sources.add_tensor({"", buffer.type, buffer.shape, view});
    // Packing also visits points that a reduction's domain would have left out.
    if (!lies_inside(read)) {
      node.guard = node.guard & Predicate::inside(node.indices[0], buffer.shape[0]);
    }
    return rebuild(std::move(node));
  });
  packing.node = {.axes = axes, .body = body, .kind = Map{}};
  if (!summed.empty()) packing.node.kind = Reduce{Reducer::sum, summed, {}};
  entries_.push_back({{"w", value.type(), {point_count(axes)}, tile::Scope::input},
                      {.packing = std::move(packing)}});
  return at(static_cast<BufferId>(entries_.size() - 1),
            {flatten(indices_of(axes), extents_of(axes))});
}

Expr KernelBuilder::pack_scattered(const Expr& expr, const Axes& axes) {
  if (axes.empty()) return expr;
  return replace_loads(expr, [&](const Expr& read) {
    if (!is_constant(read) || !read->operands.empty() || !read->guard.always()) return read;
    const int64_t stride = read->indices[0].stride_of(axes.back().name).value_or(-1);
    Axes used = axes;
    std::erase_if(used, [&](const Axis& axis) { return !uses(read, axis.name); });
    const bool grows = point_count(used) > 2 * entries_[read->source].data->size();
    return stride == 0 || stride == 1 || grows ? read : pack(read, used);
  });
}

tile::Block KernelBuilder::embed(ScheduledKernel part, const std::map<TensorId, BufferId>& held) {
  std::vector<BufferId> own_ids;
  for (tile::Buffer buffer : part.kernel.buffers) {
    const Argument argument = buffer.is_parameter() ? part.arguments[own_ids.size()] : Argument();
    const TensorId tensor = argument.tensor;
    if (!buffer.is_parameter() || argument.packing) {
      buffer.name.erase(buffer.name.find_last_not_of("0123456789") + 1);
      own_ids.push_back(static_cast<BufferId>(entries_.size()));
      entries_.push_back({std::move(buffer), argument});
    } else if (held.contains(tensor)) {
      own_ids.push_back(held.at(tensor));
    } else {
      own_ids.push_back(parameter(tensor, buffer.shape.size() == 1 ? flat(tensor) : buffer.shape));
    }
  }
  tile::Block body = std::move(part.kernel.body);
  map_accesses(body, [&](const Expr& read) {
    const int64_t offset =
        read->source < std::ssize(part.arguments) ? part.arguments[read->source].offset : 0;
    return offset == 0 ? read
                       : load(read->source, read.type(), {read->indices[0] + offset}, read->guard);
  });
  map_buffers(body, [&](BufferId id) { return own_ids[id]; });
  for (const Axis& axis : part.kernel.grid | std::views::reverse) {
    if (axis.extent != 1) body = {tile::For{axis.name, 0, axis.extent, false, std::move(body)}};
  }
  return body;
}

ScheduledKernel KernelBuilder::finish(Axes grid, tile::Block body) const {
  KernelBuilder whole = *this;
  std::vector<BufferId> tables;
  for (const auto& [name, range] : tile::tables_in(body)) {
    const TensorId tensor = sunward::tensor_of({name});
    tables.push_back(whole.parameter(tensor, flat(tensor)));
  }
  return whole.with_buffers_in_use(std::move(grid), std::move(body), tables);
}

ScheduledKernel KernelBuilder::with_buffers_in_use(Axes grid, tile::Block body,
                                                   const std::vector<BufferId>& tables) const {
  std::vector<BufferId> used = tables;
  map_buffers(body, [&](BufferId id) {
    if (std::ranges::count(used, id) == 0) used.push_back(id);
    return id;
  });
  std::ranges::stable_sort(used, {}, [&](BufferId id) { return entries_[id].buffer.scope; });
  map_buffers(body, [&](BufferId id) {
    return static_cast<BufferId>(std::ranges::find(used, id) - used.begin());
  });

  ScheduledKernel result{{{}, std::move(grid), std::move(body)}};
  const std::vector<SizeSymbol>& symbols = problem_.plan.graph.symbols;
  const std::vector<size_t> counts = counts_of(problem_.plan.graph, problem_.group);
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (!symbols[i].is_count || std::ranges::binary_search(counts, i))
      result.kernel.sizes.push_back({symbols[i].variable, symbols[i].range});
  }
  std::map<std::string, int> namesakes;
  Substitution table_names;
  for (const BufferId id : used) {
    tile::Buffer buffer = entries_[id].buffer;
    buffer.name += std::to_string(namesakes[buffer.name]++);
    if (std::ranges::count(tables, id) > 0)
      table_names.insert(replacing_table(table_of(tensor_of(id)).name, {buffer.name}));
    if (buffer.is_parameter()) result.arguments.push_back(entries_[id].argument);
    result.kernel.buffers.push_back(std::move(buffer));
  }
  if (!tables.empty()) result.kernel.body = substitute(result.kernel.body, table_names);
  const int64_t alignment = problem_.hardware.device ? tile::kDeviceAlignment : 1;
  // The tables come first, and lookups may read all of them.
  for (auto id = static_cast<BufferId>(tables.size()); id < std::ssize(result.arguments); ++id)
    narrow_to_what_is_read(result, id, alignment);
  return result;
}

}  // namespace sunward
