#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sunward/compiler/import/known_values.h"
#include "sunward/compiler/import/requirements.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/random.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::traced {

struct TensorArgument {
  TensorId id = 0;
  std::optional<TensorId> second;  ///< Set for a pair: see pairs.h.
};

/// monostate is Python's None. Booleans and integers are sizes.
struct Argument : std::variant<std::monostate, Size, double, std::string, TensorArgument,
                               std::vector<Argument>> {
  using variant::variant;
};
using Arguments = std::vector<std::pair<std::string, Argument>>;

/// What the framework says of one result.
struct Declared {
  DType type = DType::f32;
  Shape shape;  ///< With 0 for a size that the operator itself decides from data.
  bool used = true;
  bool is_pair = false;  ///< `type` is then that of each part.
};

/// Adds one run of a branch's side or a loop's body to the graph.
using Body = std::function<std::vector<TensorId>(const std::vector<TensorId>& inputs)>;

/// An argument's position, or its name in the operator's schema.
using Key = std::variant<int, std::string_view>;

/// One operation as its operator sees it. A missing or unfit argument is an InputError.
class Call {
 public:
  Call(Builder& builder, KnownValues& known, Requirements& requirements, int64_t& draws,
       Arguments arguments, std::vector<Declared> results, std::vector<Body> bodies)
      : builder_(&builder),
        known_(&known),
        requirements_(&requirements),
        draws_(&draws),
        arguments_(std::move(arguments)),
        results_(std::move(results)),
        bodies_(std::move(bodies)) {}

  Builder& builder() const { return *builder_; }
  Requirements& require() const { return *requirements_; }
  /// Draws are numbered in the order of the model's own calls.
  ops::Draw next_draw();

  /// Of the results.
  DType type(size_t result = 0) const { return results_.at(result).type; }
  const Shape& shape(size_t result = 0) const { return results_.at(result).shape; }
  bool wants(size_t result) const { return result < results_.size() && results_[result].used; }
  size_t result_count() const { return results_.size(); }

  const Arguments& arguments() const { return arguments_; }
  bool gives_pair(size_t result = 0) const { return results_.at(result).is_pair; }
  /// The same call on other arguments.
  Call with(Arguments arguments) const;

  const Body& body(size_t place) const { return bodies_.at(place); }
  size_t body_count() const { return bodies_.size(); }

  /// The tensors among the arguments, for replacing them.
  std::vector<TensorId*> operands();
  /// Nested lists are flattened, one value is a list of one, and None is empty.
  std::vector<Argument> leaves(Key key) const;
  bool has(Key key) const;
  bool is_tensor(Key key) const { return std::holds_alternative<TensorArgument>(find(key)); }
  TensorId tensor(Key key) const { return as<TensorArgument>(find(key), key).id; }
  /// The second part of a pair, whose first `tensor` gives.
  std::optional<TensorId> second(Key key) const {
    return is_tensor(key) ? std::get<TensorArgument>(find(key)).second : std::nullopt;
  }
  std::optional<TensorId> optional_tensor(Key key) const;
  std::vector<std::optional<TensorId>> optional_tensors(Key key) const;
  std::vector<TensorId> tensors(Key key) const;
  /// A tensor or a number, as a tensor of `type`.
  TensorId operand(Key key, DType type) const;
  /// A number, or a tensor of one element.
  Expr scalar(Key key, DType type) const;
  /// As a constant, where it can be evaluated.
  TensorId folded(TensorId id) const;
  std::optional<Array> known_values(Key key) const { return known_->array(tensor(key)); }
  std::optional<Array> known_array(TensorId id) const { return known_->array(id); }
  Shape shape_of(Key key) const { return builder_->shape(tensor(key)); }
  size_t rank_of(Key key) const { return shape_of(key).size(); }

  /// A number from data, which comes as a tensor, is made a count.
  Size size(Key key) const { return as_size(find(key), key); }
  int64_t integer(Key key) const { return size(key).value(); }
  /// False if it is None or absent.
  bool flag(Key key) const { return has(key) && size(key) != 0; }
  double real(Key key) const;
  std::string text(Key key) const { return as<std::string>(find(key), key); }
  Shape sizes(Key key) const;
  Dims integers(Key key) const { return to_dims(sizes(key)); }
  std::vector<double> reals(Key key) const;
  /// Places among the dimensions of the first argument. A scalar has none.
  size_t dim(Key key) const { return ops::dim_of(integer(key), std::max<size_t>(rank_of(0), 1)); }
  ops::DimList dims(Key key) const;

 private:
  const Argument& find(Key key) const;
  Size as_size(const Argument& argument, Key key) const;
  [[noreturn]] static void refuse(Key key);

  template <class T>
  static T as(const Argument& argument, Key key) {
    if (!std::holds_alternative<T>(argument)) refuse(key);
    return std::get<T>(argument);
  }

  Builder* builder_;
  KnownValues* known_;
  Requirements* requirements_;
  int64_t* draws_;  ///< How many the model has taken so far.
  Arguments arguments_;
  std::vector<Declared> results_;
  std::vector<Body> bodies_;
};

/// What an operator gives, in order. It may leave out results at the end that nothing uses.
struct Results : std::vector<TensorId> {
  using vector::vector;
  // NOLINTBEGIN(google-explicit-constructor): an operator just returns what its builder gave.
  Results(TensorId id) : vector{id} {}
  Results(std::vector<TensorId> ids) : vector(std::move(ids)) {}
  // NOLINTEND(google-explicit-constructor)
};

using Operator = std::function<Results(Call&)>;
/// Names are separated by spaces.
using OperatorRows = std::vector<std::pair<std::string, Operator>>;

}  // namespace sunward::traced
