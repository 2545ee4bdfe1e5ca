#include "sunward/compiler/import/onnx/rows_read.h"

#include <algorithm>

namespace sunward::onnx {
namespace {

/// Chains of views are short, and this bounds the recursion.
constexpr int kLongestChain = 16;

template <class T>
const T* attribute_of(const Operation& operation, std::string_view name) {
  const auto found = operation.attributes.find(name);
  return found == operation.attributes.end() ? nullptr : std::get_if<T>(&found->second);
}

const Array* constant_named(const BodyPlace& place, const std::string& name) {
  for (const auto& [own, data] : place.body->constants) {
    if (own == name) return &data;
  }
  for (const Operation& operation : place.body->operations) {
    if (std::ranges::count(operation.outputs, name) > 0)
      return operation.op == "Constant" ? attribute_of<Array>(operation, "value") : nullptr;
  }
  const bool is_outer = place.outer != nullptr && std::ranges::count(place.body->inputs, name) == 0;
  return is_outer ? constant_named(*place.outer, name) : nullptr;
}

/// An input that is one constant integer, or `otherwise` if it is left out. Any other gives -1.
int64_t lone_integer(const BodyPlace& place, const Operation& operation, size_t i,
                     int64_t otherwise) {
  if (i >= operation.inputs.size() || operation.inputs[i].empty()) return otherwise;
  const Array* data = constant_named(place, operation.inputs[i]);
  return data != nullptr && data->size() == 1 && is_integer(data->type()) ? data->at(0).integer
                                                                          : -1;
}

/// Whether each row of its result is made of that row of its first input alone.
bool keeps_rows(const BodyPlace& place, const Operation& operation) {
  if (operation.op == "Identity" || operation.op == "Cast") return true;
  const auto* axis = attribute_of<int64_t>(operation, "axis");
  if (operation.op == "Gather") return axis != nullptr && *axis > 0;
  if (operation.op != "Squeeze") return false;
  const auto* axes = attribute_of<Dims>(operation, "axes");
  return axes != nullptr ? *axes == Dims{1} : lone_integer(place, operation, 1, -1) > 0;
}

std::optional<int64_t> end_of_slice(const BodyPlace& place, const Operation& slice) {
  const int64_t end = lone_integer(place, slice, 2, -1);
  const bool is_plain = lone_integer(place, slice, 1, -1) >= 0 && end >= 0 &&
                        lone_integer(place, slice, 3, 0) == 0 &&
                        lone_integer(place, slice, 4, 1) > 0;
  return is_plain ? std::optional(end) : std::nullopt;
}

bool captures(const Operation& operation, const std::string& name) {
  return std::ranges::any_of(operation.attributes, [&](const auto& attribute) {
    const auto* body = std::get_if<std::shared_ptr<const Body>>(&attribute.second);
    return body != nullptr && std::ranges::count((*body)->captures, name) > 0;
  });
}

std::optional<int64_t> rows_read_within(const BodyPlace& place, const std::string& name,
                                        int steps) {
  if (steps == 0) return std::nullopt;
  std::vector<std::optional<int64_t>> demands;
  for (const Operation& reader : place.body->operations) {
    const auto uses = std::ranges::count(reader.inputs, name);
    if (captures(reader, name) || uses > 1 || (uses == 1 && reader.inputs[0] != name)) return {};
    if (uses == 0) continue;
    if (reader.op != "Slice" && !keeps_rows(place, reader)) return std::nullopt;
    demands.push_back(reader.op == "Slice"
                          ? end_of_slice(place, reader)
                          : rows_read_within(place, reader.outputs.at(0), steps - 1));
  }
  for (size_t i = 0; i < place.body->outputs.size(); ++i) {
    if (place.body->outputs[i] != name) continue;
    if (place.owner == nullptr || place.owner->op != "If" || i >= place.owner->outputs.size())
      return {};
    demands.push_back(rows_read_within(*place.outer, place.owner->outputs[i], steps - 1));
  }
  if (demands.empty() || std::ranges::count(demands, std::optional<int64_t>()) > 0) return {};
  return std::ranges::max(demands);
}

}  // namespace

std::optional<int64_t> rows_read(const BodyPlace& place, const std::string& name) {
  return rows_read_within(place, name, kLongestChain);
}

}  // namespace sunward::onnx
