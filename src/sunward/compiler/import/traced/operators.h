#pragma once

#include "sunward/compiler/import/traced/call.h"

namespace sunward::traced {

// By family. ATen's are named with their overloads, as in "add.Tensor".
OperatorRows aten_elementwise_operators();
OperatorRows aten_gradient_operators();
OperatorRows aten_indexing_operators();
OperatorRows aten_layer_operators();
OperatorRows aten_matrix_operators();
OperatorRows aten_random_operators();
OperatorRows aten_reduction_operators();
OperatorRows aten_resize_operators();
OperatorRows aten_selection_operators();
OperatorRows aten_special_operators();
OperatorRows aten_view_operators();
OperatorRows aten_window_operators();
OperatorRows control_operators();
OperatorRows jaxpr_elementwise_operators();
OperatorRows jaxpr_indexing_operators();
OperatorRows jaxpr_linear_operators();
OperatorRows jaxpr_special_operators();
OperatorRows jaxpr_view_operators();

// What the dialects share. Operands are first converted to the result's type.

Operator unary(const ops::UnaryFormula& formula);
Operator binary(const ops::BinaryFormula& formula);
Operator binary(Op op);
/// Takes the common type of its operands from the argument "promoted".
Operator comparison(const ops::BinaryFormula& formula);
/// The functions of one float that have the same name in both, each with `ending`.
OperatorRows math_functions(const std::string& ending);
/// eq, ne, lt, le, gt and ge, with each of the endings.
OperatorRows comparisons(const std::vector<std::string>& endings);

/// The first argument, in the result's shape or type.
TensorId reshaped(Call& call);
TensorId converted(Call& call);
/// Reverses the dimensions that an argument lists.
Operator flip_along(Key dims);

/// PyTorch's dropout, for a ratio above 0.
ops::Dropout dropout_of(Call& call, TensorId x, double ratio);

}  // namespace sunward::traced
