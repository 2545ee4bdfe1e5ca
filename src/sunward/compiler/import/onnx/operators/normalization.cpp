#include "sunward/core/graph/ops/normalization.h"

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

using ops::DimList;

double epsilon(Call& call) { return call.get_real("epsilon", 1e-5F); }

ops::Affine affine(const Call& call) { return {call.optional_input(1), call.optional_input(2)}; }

DimList trailing_dims(Call& call, int64_t default_axis) {
  return ops::dims_between(call.get_axis(default_axis, call.rank(0)), call.rank(0));
}

/// Before opset 13, a row ran from the axis to the last dimension.
DimList row_dims(Call& call) {
  return call.opset() < 13 ? trailing_dims(call, 1) : DimList{call.get_axis(-1, call.rank(0))};
}

TensorId softmax(Call& call) { return ops::softmax(call.builder(), call.input(0), row_dims(call)); }

TensorId log_softmax(Call& call) {
  return ops::log_softmax(call.builder(), call.input(0), row_dims(call));
}

TensorId hardmax(Call& call) {
  Builder& b = call.builder();
  const Shape shape = call.shape(0);
  const DimList dims = row_dims(call);
  const Shape rows = {product(ops::part(shape, 0, dims.front())), product(ops::pick(shape, dims)),
                      product(ops::part(shape, dims.back() + 1))};
  const TensorId winner =
      ops::reduce_over(b, ops::reshape(b, call.input(0), rows), Reducer::argmax, {{1}});
  const TensorId hot = b.map(rows, [&](const Indices& at) {
    return cast(apply(Op::equal, ops::broadcast_at(b, winner, at), index_value(at[1])),
                call.type(0));
  });
  return ops::reshape(b, hot, shape);
}

DType stash_type(Call& call) { return element_type(call.get_int("stash_type", 1)); }

/// The input, in f64 if the node asks for that. Otherwise its statistics are at least f32 anyway.
TensorId stashed_input(Call& call) {
  const bool in_f64 = stash_type(call) == DType::f64;
  return in_f64 ? ops::cast_to(call.builder(), call.input(0), DType::f64) : call.input(0);
}

std::vector<TensorId> layer_norm(Call& call) {
  Builder& b = call.builder();
  const ops::Normalized norm =
      ops::layer_norm(b, stashed_input(call), trailing_dims(call, -1), affine(call), epsilon(call));
  return {ops::cast_to(b, norm.result, call.type(0)), ops::cast_to(b, norm.mean, stash_type(call)),
          ops::cast_to(b, norm.inverse_deviation, stash_type(call))};
}

TensorId rms_norm(Call& call) {
  Builder& b = call.builder();
  const TensorId result = ops::rms_norm(b, stashed_input(call), trailing_dims(call, -1),
                                        {call.input(1)}, epsilon(call));
  return ops::cast_to(b, result, call.type(1));
}

std::vector<TensorId> training_batch_norm(Call& call, double momentum) {
  Builder& b = call.builder();
  const ops::Normalized norm =
      ops::training_batch_norm(b, call.input(0), affine(call), epsilon(call));
  const auto running = [&](size_t input, TensorId current) {
    return ops::binary(b, call.input(input), ops::reshape(b, current, call.shape(input)),
                       [&](const Expr& old, const Expr& now) {
                         return ops::scaled(old, momentum) +
                                ops::scaled(cast(now, old.type()), 1 - momentum);
                       });
  };
  return {norm.result, running(3, norm.mean), running(4, norm.variance)};
}

Results batch_norm(Call& call) {
  const double momentum = call.get_real("momentum", 0.9F);
  call.ignore({"is_test"});  // Training shows in the number of outputs too, and those are refused.
  if (!call.get_flag("spatial", true)) Call::refuse_attribute("spatial", "must be 1");
  if (call.get_flag("training_mode")) return training_batch_norm(call, momentum);
  return ops::batch_norm(call.builder(), call.input(0), call.input(3), call.input(4), affine(call),
                         epsilon(call));
}

TensorId instance_norm(Call& call) {
  return ops::instance_norm(call.builder(), call.input(0), affine(call), epsilon(call));
}

TensorId group_norm(Call& call) {
  Builder& b = call.builder();
  const auto groups = call.get<int64_t>("num_groups");
  const Size channels = ops::expect_min_rank(b, "group norm", call.input(0), 2)[1];
  // Before opset 21 there was one scale and one shift for each group.
  const auto per_channel = [&](TensorId parameter) {
    if (call.opset() >= 21 || b.shape(parameter) != Shape{groups}) return parameter;
    const TensorId column = ops::reshape(b, parameter, {groups, 1});
    return ops::reshape(b, ops::expand(b, column, {groups, channels / groups}), {channels});
  };
  const ops::Affine parameters = {per_channel(call.input(1)), per_channel(call.input(2))};
  return ops::cast_to(b, ops::group_norm(b, stashed_input(call), groups, parameters, epsilon(call)),
                      call.type(0));
}

TensorId mean_variance_norm(Call& call) {
  Builder& b = call.builder();
  const Dims axes = call.find<Dims>("axes").value_or(Dims{0, 2, 3});
  const ops::Over over = {axes.empty() ? ops::dims_between(0, call.rank(0))
                                       : ops::dims_of(axes, call.rank(0))};
  const double floor = call.get_real("epsilon", 1e-9F);
  const TensorId wide = ops::widened(b, call.input(0));
  const TensorId centred = ops::binary(b, wide, ops::mean(b, wide, over), Op::sub);
  const TensorId variance = ops::mean(b, ops::binary(b, centred, centred, Op::mul), over);
  return ops::binary(b, centred, variance, [&](const Expr& x, const Expr& v) {
    return cast(x / (apply(Op::sqrt, v) + ops::like(v, floor)), call.type(0));
  });
}

TensorId lp_norm(Call& call) {
  Builder& b = call.builder();
  const int64_t p = call.get_int("p", 2);
  if (p != 1 && p != 2) Call::refuse_attribute("p", "must be 1 or 2");
  const TensorId wide = ops::widened(b, call.input(0));
  const TensorId sum =
      ops::reduce_over(b, wide, Reducer::sum, {{call.get_axis(-1, call.rank(0))}},
                       [&](const Expr& x) { return p == 1 ? apply(Op::abs, x) : x * x; });
  const TensorId norm =
      p == 1 ? sum : ops::unary(b, sum, [](const Expr& s) { return apply(Op::sqrt, s); });
  return ops::binary(b, wide, norm, [&](const Expr& x, const Expr& length) {
    const Expr zero = ops::like(x, 0);
    return cast(select(apply(Op::equal, length, zero), zero, x / length), call.type(0));
  });
}

TensorId local_response_norm(Call& call) {
  return ops::local_response_norm(call.builder(), call.input(0),
                                  {.size = call.get<int64_t>("size"),
                                   .alpha = call.get_real("alpha", 1e-4F),
                                   .beta = call.get_real("beta", 0.75),
                                   .bias = call.get_real("bias", 1)});
}

}  // namespace

OperatorTable normalization_operators() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      {"Hardmax", hardmax},
      {"InstanceNormalization", instance_norm},
      {"LRN", local_response_norm},
      {"LayerNormalization", layer_norm},
      {"LogSoftmax", log_softmax},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", rms_norm},
      {"SimplifiedLayerNormalization", rms_norm},  // ONNX Runtime's older name.
      {"Softmax", softmax},
  };
}

}  // namespace sunward::onnx
