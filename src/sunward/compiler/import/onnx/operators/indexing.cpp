#include "sunward/core/graph/ops/indexing.h"

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

std::optional<Reducer> combiner(Call& call) {
  return call.choose<std::optional<Reducer>>("reduction", {{"none", std::nullopt},
                                                           {"add", Reducer::sum},
                                                           {"mul", Reducer::product},
                                                           {"max", Reducer::max},
                                                           {"min", Reducer::min}});
}

/// The attribute "axis", once the second input is checked against it.
size_t indexed_axis(Call& call) {
  const size_t dim = call.get_axis(0, call.rank(0));
  call.require().positions(call.input(1), call.shape(0)[dim], ops::Negative::from_the_end);
  return dim;
}

/// The last dimension of the second input lists indices, for the dimensions from `first` on.
void check_tuples(Call& call, size_t first) {
  Builder& b = call.builder();
  const size_t last = call.rank(1) - 1;
  for (int64_t i = 0; i < call.shape(1)[last].value(); ++i) {
    call.require().positions(ops::slice(b, call.input(1), {{last, i, 1}}), call.shape(0)[first + i],
                             ops::Negative::from_the_end);
  }
}

TensorId gather(Call& call) {
  const size_t dim = call.get_axis(0, call.rank(0));
  const TensorId taken = ops::gather(call.builder(), call.input(0), call.folded_input(1), dim);
  call.require().positions(call.input(1), call.shape(0)[dim], ops::Negative::from_the_end);
  return taken;
}

TensorId gather_elements(Call& call) {
  return ops::gather_elements(call.builder(), call.input(0), call.input(1), indexed_axis(call));
}

TensorId gather_nd(Call& call) {
  const size_t batch_rank = ops::dim_of(call.get_int("batch_dims", 0), call.rank(1));
  const TensorId taken = ops::gather_nd(call.builder(), call.input(0), call.input(1), batch_rank);
  check_tuples(call, batch_rank);
  return taken;
}

TensorId scatter_elements(Call& call) {
  return ops::scatter_elements(call.builder(), call.input(0), call.input(1), call.input(2),
                               indexed_axis(call), combiner(call));
}

TensorId scatter_nd(Call& call) {
  const TensorId written =
      ops::scatter_nd(call.builder(), call.input(0), call.input(1), call.input(2), combiner(call));
  check_tuples(call, 0);
  return written;
}

/// Writes each batch's update into a cache, from that batch's own place on.
TensorId tensor_scatter(Call& call) {
  Builder& b = call.builder();
  const Shape cache = call.shape(0);
  const size_t dim = call.get_axis(-2, cache.size());
  const Shape update = ops::expect_rank(b, "TensorScatter", call.input(1), cache.size());
  const bool circular = call.choose<bool>("mode", {{"linear", false}, {"circular", true}});
  const TensorId places = b.map(update, [&](const Indices& at) {
    Expr place = index_value(at[dim]);
    if (call.has_input(2)) {
      ops::expect_shape(b, "TensorScatter", "write indices", call.shape(2), {update[0]});
      place = place + b.at(call.input(2), {at[0]});
    }
    return circular ? apply(Op::rem, place, index_value(cache[dim])) : place;
  });
  if (call.has_input(2)) {
    const Size room = circular ? Size(kMaxElements) : cache[dim] - update[dim] + 1;
    call.require().between(call.input(2), 0, room, "a write index");
  }
  return ops::scatter_elements(b, call.input(0), places, call.input(1), dim, std::nullopt);
}

TensorId reverse_sequence(Call& call) {
  Builder& b = call.builder();
  const Shape shape = call.shape(0);
  const size_t batch = ops::dim_of(call.get_int("batch_axis", 1), shape.size());
  const size_t time = ops::dim_of(call.get_int("time_axis", 0), shape.size());
  ops::expect_shape(b, "ReverseSequence", "lengths", call.shape(1), {shape[batch]});
  call.require().between(call.input(1), 0, shape[time] + 1, "a sequence's length");
  const TensorId places = b.map(shape, [&](const Indices& at) {
    const Expr length = b.at(call.input(1), {at[batch]});
    const Expr step = index_value(at[time]);
    return select(apply(Op::less, step, length), length - index_value(at[time] + 1), step);
  });
  return ops::gather_elements(b, call.input(0), places, time);
}

TensorId one_hot(Call& call) {
  Builder& b = call.builder();
  ops::expect_shape(b, "OneHot", "values", call.shape(2), {2});
  const Size depth = is_float(call.type(1))
                         ? convert({.real = call.real(1)}, DType::f64, DType::i64).integer
                         : call.size(1);
  return ops::one_hot(b, call.input(0), depth, call.get_axis(-1, call.rank(0) + 1),
                      b.at(call.input(2), {1}), b.at(call.input(2), {0}));
}

std::vector<TensorId> top_k(Call& call) {
  call.ignore({"sorted"});  // Sorted results are right either way.
  Builder& b = call.builder();
  const size_t dim = call.get_axis(-1, call.rank(0));
  const Size extent = call.shape(0)[dim];
  Size count = !call.has_input(1) ? call.get<int64_t>("k")
               : call.is_known(1) ? call.size(1)
                                  : ops::measure(b, call.scalar(1), 0, largest(extent));
  if (ops::is_from_data(b, count - extent) && !(extent - count).never_negative()) {
    b.require(ops::full(b, {}, test(Predicate::at_least(extent, count))),
              "TopK asks for more elements than there are");
    if (!count.is_constant()) count = min(count, extent);
  }
  const bool is_short = count.is_constant() && ops::is_from_data(b, extent);
  ops::TopK top = ops::top_k(b, call.input(0), dim, is_short ? min(count, extent) : count,
                             call.get_flag("largest", true));
  for (TensorId* id : {&top.values, &top.positions})
    *id = ops::with_shape(b, *id, ops::replaced(call.shape(0), dim, count));
  return {top.values, top.positions};
}

}  // namespace

OperatorTable indexing_operators() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
      {"TopK", top_k},
  };
}

}  // namespace sunward::onnx
