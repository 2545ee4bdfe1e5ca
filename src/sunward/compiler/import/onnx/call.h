#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <variant>
#include <vector>

#include "sunward/compiler/import/known_values.h"
#include "sunward/compiler/import/onnx/model.h"
#include "sunward/compiler/import/requirements.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::onnx {

/// An ONNX sequence, whose length is always known at import.
struct Sequence {
  std::vector<TensorId> items;
};

/// monostate is an input that is left out.
using Value = std::variant<std::monostate, TensorId, Sequence>;
using Values = std::vector<Value>;

/// One node as its operator sees it. Whatever is missing or of the wrong kind is an InputError, so
/// an operator need not check what it asks for.
class Call {
 public:
  Call(Builder& builder, KnownValues& known, Requirements& requirements, const Operation& operation,
       Attributes attributes, Values inputs, int64_t opset);

  Builder& builder() const { return *builder_; }
  Requirements& require() const { return *requirements_; }
  int64_t opset() const { return opset_; }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return operation_->outputs.size(); }
  bool wants_output(size_t i) const {
    return i < output_count() && !operation_->outputs[i].empty();
  }

  bool has_input(size_t i) const;
  const Value& value(size_t i) const;
  TensorId input(size_t i) const;
  std::optional<TensorId> optional_input(size_t i) const;
  /// All of them, at least one.
  std::vector<TensorId> inputs() const;
  const std::vector<TensorId>& sequence(size_t i) const;
  Shape shape(size_t i) const { return builder_->shape(input(i)); }
  DType type(size_t i) const { return builder_->type(input(i)); }
  size_t rank(size_t i) const { return shape(i).size(); }
  /// An input of one element, which need not be known at import.
  Expr scalar(size_t i) const;
  /// The input as a constant where it can be evaluated.
  TensorId folded_input(size_t i) const;

  bool is_known(size_t i) const { return known_->has(input(i)); }

  // The elements of inputs that must be known at import.
  std::vector<Size> sizes(size_t i) const;
  Size size(size_t i) const;
  /// `sizes`, for at most two for each dimension of a tensor.
  Shape extents(size_t i) const;
  Dims integers(size_t i) const { return to_dims(sizes(i)); }
  std::vector<double> reals(size_t i) const;
  double real(size_t i) const;
  /// An input of one element as a formula, if it has one.
  std::optional<Ratio> find_ratio(size_t i) const;

  /// `extents`, where up to two elements may come from data instead, as counts.
  Shape counts(size_t i) const;
  /// For each element of an input of fixed shape, its value if that is known.
  std::vector<std::optional<Size>> known_sizes(size_t i) const;
  /// The element at a row-major offset.
  Expr element(size_t i, int64_t offset) const;
  [[noreturn]] void refuse_unknown(size_t i) const;

  bool has(std::string_view name) const { return attributes_.contains(name); }
  template <class T>
  std::optional<T> find(std::string_view name) {
    const Attribute* attribute = read(name);
    if (attribute == nullptr) return std::nullopt;
    if (!std::holds_alternative<T>(*attribute)) refuse_attribute(name, "has the wrong type");
    return std::get<T>(*attribute);
  }
  template <class T>
  T get(std::string_view name) {
    std::optional<T> found = find<T>(name);
    if (!found) refuse_attribute(name, "is missing");
    return *std::move(found);
  }
  int64_t get_int(std::string_view name, int64_t otherwise);
  double get_real(std::string_view name, double otherwise);
  bool get_flag(std::string_view name, bool otherwise = false);
  /// The attribute "axis", as a place among `rank` dimensions.
  size_t get_axis(int64_t otherwise, size_t rank);
  /// A list that moved from an attribute to input `i` in some opset.
  std::optional<Dims> find_integers(std::string_view name, size_t i);

  /// What a text attribute stands for. The first choice is the default.
  template <class T>
  T choose(std::string_view name, const std::vector<std::pair<std::string_view, T>>& choices) {
    std::vector<std::string_view> texts;
    texts.reserve(choices.size());
    for (const auto& choice : choices) texts.push_back(choice.first);
    return choices[place_of_choice(name, texts)].second;
  }

  /// For attributes that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names);
  /// Refuses any attribute that the operator did not ask for.
  void expect_all_attributes_read() const;
  [[noreturn]] static void refuse_attribute(std::string_view name, std::string_view problem);

 private:
  const Attribute* read(std::string_view name);
  size_t place_of_choice(std::string_view name, const std::vector<std::string_view>& texts);
  void expect_one_element(size_t i) const;

  Builder* builder_;
  KnownValues* known_;
  Requirements* requirements_;
  const Operation* operation_;
  Attributes attributes_;
  std::set<std::string, std::less<>> read_;
  Values inputs_;
  int64_t opset_;
};

}  // namespace sunward::onnx
