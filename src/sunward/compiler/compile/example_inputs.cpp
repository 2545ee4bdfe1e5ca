#include "sunward/compiler/compile/example_inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <random>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

/// Lowers the limit of every integer tensor whose values flow into `value`.
void limit_sources(const Expr& value, int64_t limit, std::vector<int64_t>& limits) {
  if (!is_integer(value.type())) return;
  if (value->is_load()) {
    limits[value->source] = std::min(limits[value->source], limit);
    return;
  }
  for (const Expr& operand : value->operands) limit_sources(operand, limit, limits);
}

void limit_positions(const Graph& graph, const Node& node, std::vector<int64_t>& limits) {
  for (const Expr& expr : node.expressions()) {
    for (const Expr& read : loads_in(expr)) {
      for (size_t i = 0; i < read->operands.size(); ++i) {
        const Size& extent = graph.tensor(read->source).shape[read->indirect_dims[i]];
        limit_sources(read->operands[i], extent.value(), limits);
      }
    }
  }
  if (const auto* scatter = std::get_if<Scatter>(&node.kind)) {
    for (size_t dim = 0; dim < scatter->position.size(); ++dim) {
      limit_sources(scatter->position[dim], graph.tensor(node.output).shape[dim].value(), limits);
    }
  }
}

Array random_array(const Port& port, int64_t limit, std::mt19937_64& random) {
  if (port.values) return example_values(port.type, port.dims, *port.values, random());
  Array array(port.type, port.dims);
  std::normal_distribution<double> real;
  std::uniform_int_distribution<int64_t> integer(0, std::max<int64_t>(limit, 1) - 1);
  for (int64_t i = 0; i < array.size(); ++i) {
    array.set(
        i, is_float(port.type) ? Scalar{.real = real(random)} : Scalar{.integer = integer(random)});
  }
  return array;
}

}  // namespace

std::vector<Port> ports_of(const Graph& graph, const std::vector<TensorId>& tensors) {
  std::vector<Port> ports;
  for (const TensorId id : tensors) {
    const Tensor& tensor = graph.tensor(id);
    ports.push_back({tensor.name, tensor.type, to_dims(tensor.shape), tensor.values});
  }
  return ports;
}

std::vector<int64_t> example_limits(const Graph& graph) {
  std::vector<int64_t> limits(graph.tensors.size(), kUnlimited);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    limit_positions(graph, *node, limits);
    if (node->is_map()) limit_sources(node->body, limits[node->output], limits);
  }
  std::vector<int64_t> by_input;
  for (const TensorId id : graph.inputs) {
    const DType type = graph.tensor(id).type;
    const int64_t limit = limits[id] == kUnlimited ? 2 : limits[id];
    // The upper half is left for offsets that the model adds on the way.
    const int64_t roomy = limit <= 2 ? limit : ceil_div(limit, 2);
    const int64_t largest = convert({.real = 1e18}, DType::f64, type).integer;
    by_input.push_back(is_float(type) ? 0 : std::min(roomy - 1, largest) + 1);
  }
  return by_input;
}

std::vector<Array> example_inputs(const std::vector<Port>& ports,
                                  const std::vector<int64_t>& limits,
                                  const std::map<std::string, Array>& given) {
  for (const auto& [name, array] : given) {
    if (std::ranges::count(ports, name, &Port::name) > 0) continue;
    std::vector<std::string> names;
    names.reserve(ports.size());
    for (const Port& port : ports) names.push_back(quote(port.name));
    throw InputError("the model has no input {}; its inputs are: {}", quote(name),
                     fmt::join(names, ", "));
  }
  std::mt19937_64 random(1);
  std::vector<Array> inputs;
  for (const Port& port : ports) {
    const auto found = given.find(port.name);
    inputs.push_back(found != given.end() ? found->second
                                          : random_array(port, limits.at(inputs.size()), random));
  }
  check_arrays(ports, inputs);
  return inputs;
}

}  // namespace sunward
