#include <algorithm>
#include <cmath>
#include <numbers>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/intervals.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"

namespace sunward::onnx {
namespace {

Array constant_value(Call& call) {
  if (const auto real = call.find<double>("value_float")) {
    return Array::of_reals(DType::f32, {}, {*real});
  }
  if (const auto reals = call.find<std::vector<double>>("value_floats")) {
    return Array::of_reals(DType::f32, {std::ssize(*reals)}, *reals);
  }
  if (const auto integer = call.find<int64_t>("value_int")) {
    return Array::of_integers(DType::i64, {}, {*integer});
  }
  if (const auto integers = call.find<Dims>("value_ints")) {
    return Array::of_integers(DType::i64, {std::ssize(*integers)}, *integers);
  }
  if (!call.has("value") && !call.has("sparse_value")) call.expect_all_attributes_read();
  return call.get<Array>(call.has("sparse_value") ? "sparse_value" : "value");
}

TensorId constant_of_shape(Call& call) {
  const Array value = call.find<Array>("value").value_or(Array(DType::f32, {1}));
  if (value.size() != 1) Call::refuse_attribute("value", "must have one element");
  return ops::full(call.builder(), call.counts(0), constant(value.type(), value.at(0)));
}

TensorId shape(Call& call) {
  const auto rank = static_cast<int64_t>(call.rank(0));
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const Shape sizes =
      ops::part(call.shape(0), place(call.get_int("start", 0)), place(call.get_int("end", rank)));
  return ops::from_sizes(call.builder(), DType::i64, {std::ssize(sizes)}, sizes);
}

TensorId size(Call& call) {
  return ops::from_sizes(call.builder(), DType::i64, {}, {product(call.shape(0))});
}

TensorId integer_range(Call& call) {
  const Size start = call.size(0);
  const int64_t step = call.size(2).value();
  if (step == 0) throw InputError("expected a step other than 0");
  const int64_t direction = step > 0 ? 1 : -1;
  const Size length = max((call.size(1) - start) * direction, 0);
  const Size count = ceil_quotient(length, Size(step) * direction);
  return call.builder().map(
      {count}, [&](const Indices& at) { return ops::number(call.type(0), start + at[0] * step); });
}

Size step_count(Call& call, double start, double step) {
  // Positions are often floats that count up to a size symbol.
  if (const auto limit = call.find_ratio(1); limit && start == 0 && step == 1) {
    return max(ceil_quotient(limit->numerator, limit->denominator), 0);
  }
  const double count = std::ceil((call.real(1) - start) / step);
  if (std::isnan(count) || count > kMaxElements) {
    throw InputError("expected a range of at most 2^44 steps, found {}", count);
  }
  return static_cast<int64_t>(std::max(count, 0.0));
}

TensorId real_range(Call& call) {
  const double start = call.real(0);
  const double step = call.real(2);
  const DType wide = call.type(0) == DType::f64 ? DType::f64 : DType::f32;
  const Size count = step_count(call, start, step);
  return call.builder().map({count}, [&](const Indices& at) {
    return cast(constant(wide, start) + ops::number(wide, at[0]) * constant(wide, step),
                call.type(0));
  });
}

TensorId range_from_data(Call& call) {
  Builder& b = call.builder();
  const DType type = call.type(0);
  const DType wide = is_float(type) ? (type == DType::f64 ? type : DType::f32) : DType::i64;
  const Expr start = cast(call.scalar(0), wide);
  const Expr limit = cast(call.scalar(1), wide);
  const Expr step = cast(call.scalar(2), wide);
  call.require().all_true(call.input(2), "the step of a range is 0");
  const bool is_limit =
      start == index_value(0) && step == index_value(1) && interval_of(b.graph(), limit).low >= 0;
  const Expr steps = apply(Op::ceil, cast(limit - start, DType::f64) / cast(step, DType::f64));
  const Size count = is_limit ? ops::element_as_size(b, call.input(1), 0)
                              : ops::measure(b, apply(Op::max, steps, ops::like(steps, 0)));
  return b.map({count}, [&](const Indices& at) {
    return cast(start + ops::number(wide, at[0]) * step, type);
  });
}

TensorId range(Call& call) {
  call.ignore({"stash_type"});  // 16-bit floats are always computed in f32.
  if (!call.is_known(0) || !call.is_known(1) || !call.is_known(2)) return range_from_data(call);
  return is_float(call.type(0)) ? real_range(call) : integer_range(call);
}

TensorId eye_like(Call& call) {
  Builder& b = call.builder();
  const DType type = call.has("dtype") ? element_type(call.get<int64_t>("dtype")) : call.type(0);
  const int64_t diagonal = call.get_int("k", 0);
  return b.map(ops::expect_rank(b, "EyeLike", call.input(0), 2), [&](const Indices& at) {
    return cast(test(Predicate::inside(at[1] - at[0] - diagonal, 1)), type);
  });
}

/// a0 - a1 cos(t) + a2 cos(2 t), as t goes once round.
TensorId cosine_window(Call& call, double a0, double a1, double a2) {
  const Size length = call.size(0);
  const Size period = length - (call.get_flag("periodic", true) ? 0 : 1);
  const DType type = element_type(call.get_int("output_datatype", 1));
  return call.builder().map({length}, [&](const Indices& at) {
    const Expr turns = ops::number(DType::f64, at[0]) / ops::number(DType::f64, period);
    const auto wave = [&](double size, double rate) {
      return ops::scaled(apply(Op::cos, ops::scaled(turns, 2 * std::numbers::pi * rate)), size);
    };
    return cast(ops::like(turns, a0) - wave(a1, 1) + wave(a2, 2), type);
  });
}

TensorId hamming_window(Call& call) {
  const bool old = call.opset() < 29;
  return cosine_window(call, call.get_real("alpha", old ? 25.0 / 46 : 0.54F),
                       call.get_real("beta", old ? 21.0 / 46 : 0.46F), 0);
}

}  // namespace

OperatorTable creation_operators() {
  return {
      {"Constant", [](Call& call) { return call.builder().constant(constant_value(call)); }},
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"BlackmanWindow", [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](Call& call) { return cosine_window(call, 0.5, 0.5, 0); }},
      {"Range", range},
      {"Shape", shape},
      {"Size", size},
  };
}

}  // namespace sunward::onnx
