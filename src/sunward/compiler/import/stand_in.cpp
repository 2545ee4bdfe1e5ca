#include "sunward/compiler/import/stand_in.h"

#include <algorithm>

namespace sunward {
namespace {

TensorId source_of_stand_ins(Builder& b) {
  const Graph& graph = b.graph();
  if (!graph.inputs.empty() && graph.tensor(graph.inputs.back()).name == kStandInSource)
    return graph.inputs.back();
  return b.input(std::string(kStandInSource), DType::boolean, {});
}

}  // namespace

TensorId add_stand_in(Builder& b, const std::vector<TensorId>& operands, DType type,
                      const Shape& shape) {
  constexpr size_t kMostOperands = 1000;  // Well inside the largest formula.
  Expr flag = b.at(source_of_stand_ins(b), {});
  for (size_t i = 0; i < std::min(operands.size(), kMostOperands); ++i) {
    const Shape own = b.shape(operands[i]);
    if (std::ranges::any_of(own, [](const Size& size) { return size.range().min < 1; })) continue;
    flag = apply(Op::bit_or, flag, cast(b.at(operands[i], Indices(own.size())), DType::boolean));
  }
  return b.map(shape, [&](const Indices&) { return cast(flag, type); });
}

}  // namespace sunward
