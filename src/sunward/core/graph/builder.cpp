#include "sunward/core/graph/builder.h"

#include <algorithm>

#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/tables.h"

namespace sunward {

void Builder::begin_layer(std::string name, std::string operation) {
  layers_ = {static_cast<LayerId>(graph_.layers.size())};
  graph_.layers.push_back({std::move(name), std::move(operation)});
}

Size Builder::symbol(const std::string& name, Range range) {
  auto found = std::ranges::find(graph_.symbols, name, &SizeSymbol::name);
  if (found == graph_.symbols.end()) {
    const std::string variable = "size" + std::to_string(graph_.symbols.size());
    found = graph_.symbols.insert(found, {name, variable, range});
  }
  return Index::symbol(found->variable, found->range);
}

TensorId Builder::input(std::string name, DType type, Shape shape) {
  return graph_.inputs.emplace_back(graph_.add_tensor({std::move(name), type, std::move(shape)}));
}

TensorId Builder::constant(Array data, std::string name) {
  return graph_.add_tensor({std::move(name), data.type(), to_shape(data.dims()), data});
}

bool Builder::is_fresh_result(TensorId id) const {
  return !graph_.tensor(id).data && std::ranges::count(graph_.inputs, id) == 0 &&
         !graph_.is_output(id) && !is_variable(graph_, id) && !is_read_by_flow(graph_, id);
}

void Builder::output(TensorId id, std::string name) {
  if (!is_fresh_result(id)) {
    id = map(shape(id), [&](const Indices& indices) { return at(id, indices); });
  }
  graph_.tensors[id].name = std::move(name);
  graph_.outputs.push_back(id);
}

void Builder::require(TensorId condition, std::string message) {
  const Axes axes = make_axes("r", shape(condition));
  add_requirement(graph_, axes, at(condition, indices_of(axes)), std::move(message), layers_);
  give_stage(graph_.requirements.back().tensor);
}

TensorId Builder::declare_range(TensorId id, const ValueRange& values) {
  graph_.tensors.at(id).values = values;
  return id;
}

Index Builder::lookup(TensorId table, const Indices& indices) const {
  return sunward::lookup(graph_, table, indices);
}

TensorId Builder::map(const Shape& shape, const Element& element) {
  const Axes axes = make_axes("i", shape);
  const Expr body = element(indices_of(axes));
  return add({.axes = axes, .body = body, .kind = Map{}}, body.type(), shape);
}

TensorId Builder::reduce(Reducer reducer, const Shape& shape, const Shape& over,
                         const Terms& terms) {
  const Axes axes = make_axes("i", shape);
  const Axes reduced = make_axes("r", over);
  const Term term = terms(indices_of(axes), indices_of(reduced));
  return add({.axes = axes, .body = term.value, .kind = Reduce{reducer, reduced, term.domain}},
             finds_position(reducer) ? DType::i64 : term.value.type(), shape);
}

TensorId Builder::add(Node node, DType type, Shape shape) {
  node.output = graph_.add_tensor({"", type, std::move(shape)});
  node.layers = layers_;
  give_stage(node.output);
  return graph_.nodes.emplace_back(std::move(node)).output;
}

void Builder::give_stage(TensorId id) {
  if (gives_stages_) graph_.tensors.at(id).stage = graph_.flow.size();
}

Size Builder::count_symbol(int64_t least, std::optional<int64_t> most) {
  const std::string name = "count" + std::to_string(graph_.symbols.size() - given_sizes(graph_));
  int64_t capacity = most.value_or(options_.open_capacity);
  if (const auto given = options_.capacities.find(name); given != options_.capacities.end())
    capacity = std::min(most.value_or(kMaxElements), given->second.max);
  // A range of one value would be a number, and no symbol.
  const Range range{least, std::max(capacity, least + 1)};
  const std::string variable = "size" + std::to_string(graph_.symbols.size());
  graph_.symbols.push_back({name, variable, range, true});
  return Index::symbol(variable, range);
}

void Builder::control(Control control) {
  using enum Control::Kind;
  if (control.kind == otherwise || control.kind == end) {
    forget_from(regions_.back().memories);
    regions_.pop_back();
  }
  if (control.kind == branch || control.kind == otherwise || control.kind == loop)
    regions_.push_back({graph_.flow.size(), memory_keys_.size()});
  graph_.flow.push_back(std::move(control));
}

TensorId Builder::variable(DType type) { return graph_.add_tensor({"", type}); }

void Builder::declare_variable(TensorId id, Shape shape) {
  graph_.tensors.at(id).shape = std::move(shape);
  give_stage(id);
}

Indices Builder::open_turns() const {
  Indices turns;
  for (const Region& region : regions_) {
    const Control& opener = graph_.flow[region.control];
    if (opener.kind == Control::Kind::loop) turns.push_back(opener.count);
  }
  return turns;
}

Size Builder::remembered(const std::string& key, const std::function<Size()>& make) {
  if (const auto found = memories_.find(key); found != memories_.end()) return found->second;
  Size made = make();
  memories_.emplace(memory_keys_.emplace_back(key), made);
  return made;
}

void Builder::forget_from(size_t memories) {
  for (; memory_keys_.size() > memories; memory_keys_.pop_back())
    memories_.erase(memory_keys_.back());
}

Builder::Mark Builder::mark() const {
  return {graph_.tensors.size(),      graph_.nodes.size(),
          graph_.inputs.size(),       graph_.symbols.size(),
          graph_.requirements.size(), graph_.flow.size(),
          memory_keys_.size(),        regions_.size(),
          graph_.layers.size(),       layers_};
}

void Builder::roll_back(const Mark& mark) {
  graph_.tensors.resize(mark.tensors);
  graph_.nodes.resize(mark.nodes);
  graph_.inputs.resize(mark.inputs);
  graph_.symbols.resize(mark.symbols);
  graph_.requirements.resize(mark.requirements);
  graph_.flow.resize(mark.controls);
  graph_.layers.resize(mark.all_layers);
  forget_from(mark.memories);
  regions_.resize(mark.regions);
  layers_ = mark.layers;
  roll_backs_.push_back(mark);
}

}  // namespace sunward
