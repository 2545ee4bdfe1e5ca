#include "sunward/compiler/import/requirements.h"

#include <algorithm>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward {

bool Requirements::is_new(TensorId x, const std::string& message) {
  bool is_first = false;
  builder_->remembered(fmt::format("require {} {}", x, message), [&] {
    is_first = true;
    return Size();
  });
  return is_first;
}

void Requirements::all_true(TensorId condition, const std::string& message) {
  if (only_counted_ || !is_new(condition, message)) return;
  const TensorId flags = ops::cast_to(*builder_, condition, DType::boolean);
  const std::optional<Array> values = known_->array(flags);
  if (!values) {
    builder_->require(flags, message);
    return;
  }
  for (int64_t i = 0; i < values->size(); ++i) {
    if (values->at(i).integer == 0) throw ops::ShapeError("{}", message);
  }
}

void Requirements::divisor(TensorId x) {
  if (only_counted_ || is_float(builder_->type(x))) return;
  const auto sizes = known_->sizes(x);
  const auto is_positive = [](const Size& size) { return size.range().min > 0; };
  if (sizes && std::ranges::all_of(*sizes, is_positive)) return;
  all_true(x, "an integer is divided by zero");
}

void Requirements::between(TensorId x, const Size& low, const Size& high, const std::string& what) {
  if (only_counted_ || !is_integer(builder_->type(x))) return;
  const std::string message =
      fmt::format("{} is outside the range {}", what, ops::text_of(*builder_, {low, high - 1}));
  if (!is_new(x, message)) return;
  const auto sizes = known_->sizes(x);
  const auto is_inside = [&](const Size& size) {
    return size.range().min >= low.range().max && Predicate::below(size, high).always();
  };
  if (sizes && std::ranges::all_of(*sizes, is_inside)) return;
  all_true(ops::unary(*builder_, x,
                      [&](const Expr& element) {
                        const Expr value = cast(element, DType::i64);
                        return apply(Op::bit_and, apply(Op::less_equal, index_value(low), value),
                                     apply(Op::less, value, index_value(high)));
                      }),
           message);
}

void Requirements::positions(TensorId x, const Size& extent, ops::Negative negative) {
  between(x, negative == ops::Negative::from_the_end ? -extent : 0, extent, "an index");
}

}  // namespace sunward
