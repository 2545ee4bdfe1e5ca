#include "sunward/compiler/gemm/transforms.h"

#include <numeric>

#include "sunward/core/graph/ops/formulas.h"

namespace sunward::gemm {
namespace {

/// A tensor that is not in memory yet.
struct View {
  Dims dims;
  Builder::Element element;
};

View converted(const View& view, DType type) {
  return {view.dims, [=](const Indices& at) {
            const Expr value = view.element(at);
            const bool rounds = is_float(value.type()) && is_integer(type);
            return ops::saturating_cast(rounds ? apply(Op::round, value) : value, type);
          }};
}

Dims in_order(size_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

View permuted(const View& view, const Dims& order) {
  const Dims all = in_order(view.dims.size());
  if (!std::ranges::is_permutation(order, all)) {
    throw InputError("{} is not an order of this tensor's dimensions; rearrange {}", text_of(order),
                     text_of(all));
  }
  Dims dims;
  for (const int64_t dim : order) dims.push_back(view.dims[dim]);
  return {dims, [=](const Indices& at) {
            Indices source(at.size());
            for (size_t i = 0; i < at.size(); ++i) source[order[i]] = at[i];
            return view.element(source);
          }};
}

View transposed(const View& view) {
  if (view.dims.size() < 2)
    throw InputError("transpose takes two dimensions or more, not {}; use reshape",
                     text_of(view.dims));
  Dims order = in_order(view.dims.size());
  std::swap(order.end()[-1], order.end()[-2]);
  return permuted(view, order);
}

View reshaped(const View& view, const Dims& dims) {
  check_shape(dims);
  if (element_count(dims) != element_count(view.dims)) {
    throw InputError("{} has {} elements, and {} has {}; make them equal", text_of(view.dims),
                     element_count(view.dims), text_of(dims), element_count(dims));
  }
  return {dims, [=](const Indices& at) {
            return view.element(unflatten(flatten(at, to_shape(dims)), to_shape(view.dims)));
          }};
}

View read_view(Reader& reader, const Builder& builder, int nesting) {
  constexpr int kDeepest = 6;
  if (reader.peek_second().text != "(") {
    const TensorId id = reader.take_tensor();
    return {to_dims(builder.shape(id)),
            [&builder, id](const Indices& at) { return builder.at(id, at); }};
  }
  if (nesting == kDeepest)
    throw InputError("over {} transforms are nested; give the inner ones a name", kDeepest);
  const std::string_view name = kTransformNames[reader.take_choice("a transform", kTransformNames)];
  reader.expect("(");
  View view = read_view(reader, builder, nesting + 1);
  if (name != "transpose") reader.expect(",");
  view = name == "cast"      ? converted(view, reader.take_element_type())
         : name == "permute" ? permuted(view, reader.take_sizes(0))
         : name == "reshape" ? reshaped(view, reader.take_sizes())
                             : transposed(view);
  reader.expect(")");
  return view;
}

}  // namespace

TensorId read_transform(Reader& reader, Builder& builder) {
  const View view = read_view(reader, builder, 0);
  return builder.map(to_shape(view.dims), view.element);
}

}  // namespace sunward::gemm
