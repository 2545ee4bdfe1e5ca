#pragma once

#include "sunward/compiler/gemm/product.h"

// From the shapes that a file gives to a product's sizes. These throw InputError where they do not
// fit together.

namespace sunward::gemm {

/// Fills in the sizes of a product whose operation, transpositions, groups and strides are set, and
/// gives its result's shape.
Dims fit_operands(Product& product, const Dims& left, const Dims& right);

/// A tensor that broadcasts to the result's shape, as in NumPy.
Extra broadcast_extra(const Product& product, const Dims& result, DType type, const Dims& dims);
/// One with a number or a row for each group.
Extra per_group_extra(const Product& product, DType type, const Dims& dims);

}  // namespace sunward::gemm
