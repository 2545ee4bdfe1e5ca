#include "sunward/compiler/import/onnx/call.h"

#include <algorithm>

#include "sunward/core/graph/ops/counts.h"

namespace sunward::onnx {
namespace {

/// The longest list of sizes that may come from data, as that of a Split.
constexpr int64_t kMostFromData = 1024;

}  // namespace

Call::Call(Builder& builder, KnownValues& known, Requirements& requirements,
           const Operation& operation, Attributes attributes, Values inputs, int64_t opset)
    : builder_(&builder),
      known_(&known),
      requirements_(&requirements),
      operation_(&operation),
      attributes_(std::move(attributes)),
      inputs_(std::move(inputs)),
      opset_(opset) {}

bool Call::has_input(size_t i) const {
  return i < inputs_.size() && !std::holds_alternative<std::monostate>(inputs_[i]);
}

const Value& Call::value(size_t i) const {
  if (!has_input(i)) throw InputError("input {} is missing; export the model again", i);
  return inputs_[i];
}

TensorId Call::input(size_t i) const {
  if (const auto* id = std::get_if<TensorId>(&value(i))) return *id;
  throw InputError("expected a tensor for input {}, found a sequence", i);
}

std::optional<TensorId> Call::optional_input(size_t i) const {
  return has_input(i) ? std::optional(input(i)) : std::nullopt;
}

std::vector<TensorId> Call::inputs() const {
  std::vector<TensorId> ids = {input(0)};
  for (size_t i = 1; i < inputs_.size(); ++i) ids.push_back(input(i));
  return ids;
}

const std::vector<TensorId>& Call::sequence(size_t i) const {
  if (const auto* list = std::get_if<Sequence>(&value(i))) return list->items;
  throw InputError("expected a sequence for input {}, found a tensor", i);
}

void Call::expect_one_element(size_t i) const {
  if (product(shape(i)) == 1) return;
  throw InputError("expected one element in input {}, found the shape {}", i,
                   ops::text_of(*builder_, shape(i)));
}

Expr Call::scalar(size_t i) const {
  expect_one_element(i);
  return ops::broadcast_at(*builder_, input(i), {});
}

TensorId Call::folded_input(size_t i) const {
  const TensorId id = input(i);
  if (builder_->graph().tensor(id).data) return id;
  const std::optional<Array> array = known_->array(id);
  return array ? builder_->constant(*array) : id;
}

void Call::refuse_unknown(size_t i) const {
  const bool has_ranges = !builder_->graph().symbols.empty();
  throw InputError("the value of {} must be known at import, but depends on data{}",
                   quote(operation_->inputs[i]),
                   has_ranges ? " or on a range; make it a constant, or fix the size with --dim"
                              : "; export the model with a constant there");
}

std::vector<Size> Call::sizes(size_t i) const {
  if (!is_integer(type(i))) {
    throw InputError("expected integers in input {}, found {}", i, numpy_name_of(type(i)));
  }
  std::optional<std::vector<Size>> found = known_->sizes(input(i));
  if (!found) refuse_unknown(i);
  return *std::move(found);
}

Size Call::size(size_t i) const {
  expect_one_element(i);
  return sizes(i).front();
}

Shape Call::extents(size_t i) const {
  Shape shape = sizes(i);
  if (shape.size() > 2 * kMaxRank) {
    throw InputError("input {} lists {} dimensions; the limit is {}", i, shape.size(), kMaxRank);
  }
  return shape;
}

std::vector<std::optional<Size>> Call::known_sizes(size_t i) const {
  const Size count = product(shape(i));
  std::vector<std::optional<Size>> all;
  if (is_known(i) || !is_integer(type(i)) || !count.is_constant()) {
    std::ranges::copy(sizes(i), std::back_inserter(all));
    return all;
  }
  if (count.value() > kMostFromData) refuse_unknown(i);
  for (int64_t j = 0; j < count.value(); ++j)
    all.push_back(ops::known_element(*builder_, input(i), j));
  return all;
}

Shape Call::counts(size_t i) const {
  if (is_known(i)) return extents(i);
  const std::vector<std::optional<Size>> known = known_sizes(i);
  // The capacities of more would multiply to nothing that fits.
  if (std::ranges::count(known, std::optional<Size>()) > 2) refuse_unknown(i);
  Shape shape;
  for (int64_t j = 0; j < std::ssize(known); ++j)
    shape.push_back(ops::element_as_size(*builder_, input(i), j));
  return shape;
}

Expr Call::element(size_t i, int64_t offset) const {
  return builder_->at(input(i), unflatten(offset, shape(i)));
}

std::vector<double> Call::reals(size_t i) const {
  const std::optional<Array> array = known_->array(input(i));
  if (!array) refuse_unknown(i);
  std::vector<double> values(array->size());
  for (int64_t j = 0; j < array->size(); ++j) values[j] = array->real_at(j);
  return values;
}

double Call::real(size_t i) const {
  expect_one_element(i);
  return reals(i).front();
}

std::optional<Ratio> Call::find_ratio(size_t i) const {
  expect_one_element(i);
  return known_->first_ratio(input(i));
}

const Attribute* Call::read(std::string_view name) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return nullptr;
  read_.emplace(name);
  return &found->second;
}

int64_t Call::get_int(std::string_view name, int64_t otherwise) {
  return find<int64_t>(name).value_or(otherwise);
}

double Call::get_real(std::string_view name, double otherwise) {
  return find<double>(name).value_or(otherwise);
}

bool Call::get_flag(std::string_view name, bool otherwise) {
  return get_int(name, otherwise ? 1 : 0) != 0;
}

size_t Call::get_axis(int64_t otherwise, size_t rank) {
  return ops::dim_of(get_int("axis", otherwise), rank);
}

std::optional<Dims> Call::find_integers(std::string_view name, size_t i) {
  return has_input(i) ? integers(i) : find<Dims>(name);
}

size_t Call::place_of_choice(std::string_view name, const std::vector<std::string_view>& texts) {
  const std::optional<std::string> text = find<std::string>(name);
  if (!text) return 0;
  const auto found = std::ranges::find(texts, *text);
  if (found != texts.end()) return found - texts.begin();
  std::string supported;
  for (const std::string_view choice : texts) {
    supported += (supported.empty() ? "" : ", ") + quote(choice);
  }
  refuse_attribute(name,
                   fmt::format("is {}; the supported values are {}", quote(*text), supported));
}

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read(name);
}

void Call::expect_all_attributes_read() const {
  for (const auto& [name, attribute] : attributes_) {
    if (!read_.contains(name)) refuse_attribute(name, "is not supported");
  }
}

void Call::refuse_attribute(std::string_view name, std::string_view problem) {
  throw InputError("the attribute {} {}", quote(name), problem);
}

}  // namespace sunward::onnx
